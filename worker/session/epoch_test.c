/* A real worker's epochs, against a scripted coordinator on loopback. The whole-system tests cover
 * the same ground, but this one also runs under the sanitizers. */
#include "worker/session/epoch.h"

#include <math.h>
#include <zmq.h>

#include "base/testing.h"
#include "proto/link.h"
#include "worker/runner/testing/toy_rank.h"
#include "worker/transport/small_gathers.h"

enum { HIDDEN = 128 };

static struct worker worker;
static atomic_int weight_reads;
static struct {
    void *context, *socket;
    char endpoint[ENDPOINT_BYTES];
    uint64_t epoch;
    int32_t ranks;
    struct precision precision;
    struct start start;
} coordinator;

static void answer(const struct peer_id *peer, enum message_kind asked) {
    struct message reply = {MESSAGE_HEARTBEAT, .epoch = coordinator.epoch};
    if (asked == MESSAGE_HELLO)
        reply = (struct message){MESSAGE_ASSIGN, coordinator.epoch,
                                 .assignment = {.ranks = coordinator.ranks,
                                                .precision = coordinator.precision,
                                                .small_gathers = SMALL_GATHERS_NCCL,
                                                .max_rows = 4,
                                                .slots = 1,
                                                .context = PAGE_TOKENS,
                                                .tokens = TOY_VOCABULARY}};
    else if (asked == MESSAGE_OFFER)
        reply = (struct message){MESSAGE_START, coordinator.epoch, .start = coordinator.start};
    else if (asked == MESSAGE_READY)
        reply.kind = MESSAGE_RELEASE;
    assert_ok(link_send_to(coordinator.socket, peer, &reply));
}

/* The coordinator takes its turns while the worker waits for it. */
static enum chore_state coordinate(void *context) {
    (void)context;
    struct peer_id peer;
    struct message message;
    bool received = false;
    assert_ok(link_receive_from(coordinator.socket, &peer, &message, &received));
    if (!received)
        return CHORE_WAITING;
    answer(&peer, message.kind);
    message_free(&message);
    return CHORE_READY;
}

static struct status count_read(struct weight_source *source, const struct stored_matrix *matrix,
                                struct slice rows, void *values, void *scales,
                                float *global_scale) {
    weight_reads++;
    return toy_source()->read(source, matrix, rows, values, scales, global_scale);
}

/* With `bulk`, the worker is rank 0 of that transport's ranks. Otherwise it is alone. */
static struct status run_epoch_with(struct start start, struct transport *bulk,
                                    const struct preflight *preflight) {
    weight_reads = 0;
    coordinator.epoch++;
    coordinator.ranks = bulk ? bulk->ranks : 1;
    coordinator.start = start;
    struct message assign;
    assert_ok(control_join(worker.control, NULL, &assign));
    struct transport_settings settings = {.device = &worker.device,
                                          .assignment = &assign.assignment,
                                          .aborted = control_epoch_over(worker.control)};
    struct transport *transport;
    if (bulk)
        transport = small_gathers_open(&settings, bulk);
    else
        assert_ok(transport_open(&settings, &transport));
    return serve_epoch(&worker, &assign.assignment, transport, preflight);
}

static struct status run_epoch(struct start start) {
    return run_epoch_with(start, NULL, NULL);
}

static int open_both(void **state) {
    (void)state;
    static const struct cluster_key NO_KEY;
    coordinator.context = zmq_ctx_new();
    assert_ok(link_listen(coordinator.context, "tcp://127.0.0.1:*", &NO_KEY, &coordinator.socket,
                          coordinator.endpoint));
    static struct weight_source counted;
    counted = *toy_source();
    counted.read = count_read;
    worker = (struct worker){.system_root = "", .shape = toy_shape(HIDDEN), .source = &counted};
    device_open_cpu(&worker.device);
    assert_ok(control_open(&worker.control, coordinator.endpoint, &NO_KEY, &(struct hello){0}));
    control_set_chore(worker.control, coordinate, NULL);
    return 0;
}

static int close_both(void **state) {
    (void)state;
    control_close(worker.control);
    runner_destroy(worker.kept);
    worker.device.ops->close(&worker.device);
    zmq_close(coordinator.socket);
    return zmq_ctx_term(coordinator.context);
}

TEST(a_kept_runner_has_nothing_of_its_epoch_and_hands_its_weights_on) {
    assert_fails_with(run_epoch((struct start){.pages = 2, .ranks = 1}), "released");
    assert_true(weight_reads > 0);
    assert_null(worker.kept->source);
    assert_null(worker.kept->transport);
    const void *weights = worker.kept->weight_memory;
    assert_non_null(weights);
    struct start smaller = {
        .pages = 1, .ranks = 1, .move_count = 1, .moves = (int32_t[]){1, 0}, .keepers = 1};
    assert_fails_with(run_epoch(smaller), "released");
    assert_ptr_equal(worker.kept->weight_memory, weights);
}

TEST(a_start_for_another_number_of_ranks_is_refused) {
    assert_fails_with(run_epoch((struct start){.pages = 1, .ranks = 2}), "START names 2 ranks");
}

static struct status connect_to_nobody(struct transport *transport, const struct start *start) {
    (void)transport, (void)start;
    return status_ok();
}

/* Rank 1's shard arrives as a copy of this rank's own. */
static struct status gather_an_echo(struct transport *transport, void *buffer, size_t stride_bytes,
                                    const size_t *shard_bytes) {
    (void)transport;
    memcpy((char *)buffer + stride_bytes, buffer, shard_bytes[1]);
    return status_ok();
}

static void close_nothing(struct transport *transport) {
    (void)transport;
}

static struct status refuse(void *context) {
    (void)context;
    return status_error(STATUS_INVALID, "the preflight failed");
}

TEST(a_wrong_transport_or_a_failed_preflight_stops_the_epoch_before_a_weight_is_read) {
    struct transport bulk = {.connect = connect_to_nobody,
                             .all_gather = gather_an_echo,
                             .close = close_nothing,
                             .aborted = control_epoch_over(worker.control),
                             .ranks = 2};
    assert_fails_with(run_epoch_with((struct start){.pages = 1, .ranks = 2}, &bulk, NULL),
                      "the first gathers by zmq: rank 1's shard of 2048 bytes arrived damaged");
    assert_int_equal(weight_reads, 0);
    assert_false(worker.kept->has_weights);
    assert_fails_with(run_epoch_with((struct start){.pages = 1, .ranks = 1}, NULL,
                                     &(struct preflight){refuse, NULL}),
                      "the preflight failed");
    assert_int_equal(weight_reads, 0);
}

static void multiply_wrongly(struct device *device, struct mma_trial *trials, int32_t count) {
    (void)device, (void)count;
    trials->lanes->sums[0] = NAN;
}

TEST(a_gpu_whose_scaled_mmas_are_wrong_ends_the_epoch_before_it_has_a_runner) {
    const struct device_ops *sound = worker.device.ops;
    struct device_ops wrong = *sound;
    wrong.run_mma_trials = multiply_wrongly;
    worker.device.ops = &wrong;
    coordinator.precision.activations = ACTIVATIONS_8BIT;
    struct status ending = run_epoch((struct start){.pages = 1, .ranks = 1});
    coordinator.precision.activations = ACTIVATIONS_BF16;
    worker.device.ops = sound;
    assert_fails_with(ending, "use --activations bf16");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_kept_runner_has_nothing_of_its_epoch_and_hands_its_weights_on),
        cmocka_unit_test(a_start_for_another_number_of_ranks_is_refused),
        cmocka_unit_test(
            a_wrong_transport_or_a_failed_preflight_stops_the_epoch_before_a_weight_is_read),
        cmocka_unit_test(a_gpu_whose_scaled_mmas_are_wrong_ends_the_epoch_before_it_has_a_runner),
    };
    return cmocka_run_group_tests(tests, open_both, close_both);
}
