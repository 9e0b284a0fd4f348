/* A real worker's epochs, against a scripted coordinator on loopback. The whole-system tests cover
 * the same ground, but this one also runs under the sanitizers. */
#include "worker/session/epoch.h"

#include <zmq.h>

#include "base/testing.h"
#include "proto/link.h"
#include "worker/runner/testing/toy_rank.h"

enum { HIDDEN = 128 };

static struct worker worker;
static struct {
    void *context, *socket;
    char endpoint[ENDPOINT_BYTES];
    uint64_t epoch;
    struct start start;
} coordinator;

static void answer(const struct peer_id *peer, enum message_kind asked) {
    struct message reply = {MESSAGE_HEARTBEAT, .epoch = coordinator.epoch};
    if (asked == MESSAGE_HELLO)
        reply = (struct message){MESSAGE_ASSIGN, coordinator.epoch,
                                 .assignment = {.ranks = 1,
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

static struct status run_epoch(struct start start) {
    coordinator.epoch++;
    coordinator.start = start;
    struct message assign;
    assert_ok(control_join(worker.control, NULL, &assign));
    struct transport_settings settings = {.device = &worker.device,
                                          .assignment = &assign.assignment,
                                          .aborted = control_epoch_over(worker.control)};
    struct transport *transport;
    assert_ok(transport_open(&settings, &transport));
    return serve_epoch(&worker, &assign.assignment, transport);
}

static int open_both(void **state) {
    (void)state;
    static const struct cluster_key NO_KEY;
    coordinator.context = zmq_ctx_new();
    assert_ok(link_listen(coordinator.context, "tcp://127.0.0.1:*", &NO_KEY, &coordinator.socket,
                          coordinator.endpoint));
    worker = (struct worker){.shape = toy_shape(HIDDEN), .source = toy_source()};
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

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_kept_runner_has_nothing_of_its_epoch_and_hands_its_weights_on),
        cmocka_unit_test(a_start_for_another_number_of_ranks_is_refused),
    };
    return cmocka_run_group_tests(tests, open_both, close_both);
}
