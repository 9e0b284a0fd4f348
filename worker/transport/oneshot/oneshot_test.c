/* Ranks are threads, each with a mailbox and a proxy of its own, on a wire that copies memory. They
 * form a ring of four, so each relays for another. With a GPU, this is the way that a gather
 * takes over RDMA, but for the network card. */
#include "worker/transport/oneshot/oneshot.h"

#include <pthread.h>

#include "base/alloc.h"
#include "base/testing.h"

enum { AMPLE_MS = 60 * 1000, BUFFER_BYTES = 1 << 20 };

enum wire_fault { WIRE_SOUND, WIRE_FLAG_FIRST, WIRE_BROKEN };

struct test_rank {
    struct wire wire;
    struct test_rank *all;
    enum wire_fault fault;
    struct device device;
    struct transport *transport;
    void *buffer;
    atomic_bool aborted;
    pthread_t thread;
    int32_t rounds;
    struct status outcome;
};

/* A flag that goes first is so far ahead that its data never comes. */
static struct status copy_slot(struct wire *wire, int32_t peer, int32_t channel,
                               const struct mailbox_slot *slot, uint64_t flag) {
    (void)channel;
    const struct test_rank *self = (struct test_rank *)wire;
    if (self->fault == WIRE_BROKEN)
        return status_error(STATUS_IO, "the cable is out");
    struct mailbox_slot *far = (void *)((char *)self->all[peer].wire.mailbox +
                                        ((const char *)slot - (const char *)wire->mailbox));
    if (self->fault != WIRE_FLAG_FIRST)
        memcpy(far->data, slot->data, flag_bytes(flag));
    __atomic_store_n(&far->flag, flag, __ATOMIC_RELEASE);
    return status_ok();
}

static struct status poll_nothing(struct wire *wire) {
    (void)wire;
    return status_ok();
}

static void keep_mailbox(struct wire *wire) {
    (void)wire;
}

static enum device_kind tested_kind;

static void open_device(struct test_rank *self) {
    struct device *device = &self->device;
    if (tested_kind == DEVICE_CUDA)
        assert_ok(device_open_cuda(device, 0));
    else
        device_open_cpu(device);
    assert_ok(device->ops->allocate(device, BUFFER_BYTES, &self->buffer));
    assert_ok(
        device->ops->allocate_host(device, sizeof(struct mailbox), (void **)&self->wire.mailbox));
    memset(self->wire.mailbox, 0, sizeof(struct mailbox));
}

static struct test_rank *open_ring(void) {
    struct test_rank *all = allocate(MAX_RANKS, sizeof *all);
    for (int32_t rank = 0; rank < MAX_RANKS; rank++) {
        struct test_rank *self = &all[rank];
        int32_t next = (rank + 1) % MAX_RANKS, last = (rank + 3) % MAX_RANKS;
        self->wire = (struct wire){.post = copy_slot, .poll = poll_nothing, .close = keep_mailbox};
        self->wire.carries[rank] = 1U << next | 1U << last;
        self->wire.carries[last] = 1U << next;
        self->all = all;
        open_device(self);
        struct assignment assignment = {.rank = rank, .ranks = MAX_RANKS};
        struct transport_settings settings = {&self->device, &assignment,
                                              .aborted = &self->aborted};
        assert_ok(oneshot_open(&settings, &self->wire, &self->transport));
        oneshot_set_timeout(self->transport, AMPLE_MS);
    }
    return all;
}

static void close_ring(struct test_rank *all) {
    for (int32_t rank = 0; rank < MAX_RANKS; rank++)
        all[rank].transport->close(all[rank].transport);
    for (int32_t rank = 0; rank < MAX_RANKS; rank++) {
        struct device *device = &all[rank].device;
        device->ops->release(device, all[rank].buffer);
        device->ops->release_host(device, all[rank].wire.mailbox);
        device->ops->close(device);
    }
    free(all);
}

static void *run_rounds(void *argument) {
    static const struct gather_shape SHAPES[] = {{64, {64, 16, 0, 48}},
                                                 {40000, {0, 40000, 39984, 4096}},
                                                 {0, {0}},
                                                 {8192, {8192, 8192, 8192, 8192}},
                                                 {16, {0, 0, 16, 0}}};
    struct test_rank *self = argument;
    struct gather_trial trial = {self->transport, self->transport->all_gather, &self->device,
                                 self->buffer, BUFFER_BYTES};
    self->outcome = check_gather_rounds(&trial, SHAPES, COUNT_OF(SHAPES), self->rounds);
    return NULL;
}

static void start(struct test_rank *rank, int32_t rounds) {
    rank->rounds = rounds;
    assert_int_equal(pthread_create(&rank->thread, NULL, run_rounds, rank), 0);
}

static struct status finish(struct test_rank *rank) {
    pthread_join(rank->thread, NULL);
    return rank->outcome;
}

TEST(a_ring_relays_every_byte) {
    struct test_rank *all = open_ring();
    for (int32_t rank = 0; rank < MAX_RANKS; rank++)
        start(&all[rank], 20);
    for (int32_t rank = 0; rank < MAX_RANKS; rank++) {
        assert_ok(finish(&all[rank]));
        assert_int_equal(oneshot_count(all[rank].transport), 100);
    }
    close_ring(all);
}

TEST(the_check_fails_when_a_flag_overtakes_its_data) {
    struct test_rank *all = open_ring();
    all[1].fault = WIRE_FLAG_FIRST;
    for (int32_t rank = 0; rank < MAX_RANKS; rank++)
        start(&all[rank], 1);
    assert_fails_with(finish(&all[0]), "rank 1's shard of 16 bytes arrived damaged at byte 0");
    assert_ok(finish(&all[1]));
    assert_fails_with(finish(&all[2]), "rank 0's shard of 64 bytes arrived damaged at byte 0");
    assert_fails_with(finish(&all[3]), "rank 1's shard");
    close_ring(all);
}

TEST(a_wait_ends_at_a_broken_wire_a_deadline_an_abort_or_abandonment) {
    struct test_rank *all = open_ring();
    all[0].fault = WIRE_BROKEN;
    oneshot_set_timeout(all[1].transport, 10);
    for (int32_t rank = 0; rank < MAX_RANKS; rank++)
        start(&all[rank], 1);
    assert_fails_with(finish(&all[0]), "the cable is out");
    /* Rank 3's shard is missing too, since rank 0 relays it. A GPU names whichever is due first. */
    assert_fails_with(finish(&all[1]), "'s shard of a gather did not come within 0.01 s");
    atomic_store(&all[2].aborted, true);
    assert_fails_with(finish(&all[2]), "the group has ended");
    all[3].transport->abandon(all[3].transport);
    assert_fails_with(finish(&all[3]), "abandoned");
    close_ring(all);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_ring_relays_every_byte),
        cmocka_unit_test(the_check_fails_when_a_flag_overtakes_its_data),
        cmocka_unit_test(a_wait_ends_at_a_broken_wire_a_deadline_an_abort_or_abandonment),
    };
    int failures = cmocka_run_group_tests_name("cpu", tests, NULL, NULL);
    /* Ranks whose streams shared one of the GPU's queues would wait for each other for ever. */
    setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 1);
    struct device gpu;
    if (failed(device_open_cuda(&gpu, 0)))
        return failures;
    gpu.ops->close(&gpu);
    tested_kind = DEVICE_CUDA;
    return failures + cmocka_run_group_tests_name("cuda", tests, NULL, NULL);
}
