/* The host plays the other ranks, which have always published before the device's rank begins. */
#include "kernels/testing/rig.h"

enum { OWN_RANK = 1, AMPLE_US = 60 * 1000 * 1000 };

static void *pinned_zeros(struct rig *rig, size_t bytes) {
    void *memory = NULL;
    assert_ok(rig->device.ops->allocate_host(&rig->device, bytes, &memory));
    return memset(memory, 0, bytes);
}

static struct oneshot_gather_args open_mailbox(struct rig *rig, int32_t ranks) {
    return (struct oneshot_gather_args){.rank = OWN_RANK,
                                        .ranks = ranks,
                                        .mailbox = pinned_zeros(rig, sizeof(struct mailbox)),
                                        .progress = zeroed(rig, sizeof(struct gather_progress)),
                                        .signals = pinned_zeros(rig, sizeof(struct gather_signals)),
                                        .timeout_us = AMPLE_US};
}

static void close_mailbox(struct rig *rig, const struct oneshot_gather_args *args) {
    rig->device.ops->release_host(&rig->device, args->mailbox);
    rig->device.ops->release_host(&rig->device, args->signals);
}

static void gather(struct rig *rig, const struct oneshot_gather_args *args) {
    assert_ok(device_finish(&rig->device));
    rig->device.ops->oneshot_gather(&rig->device, args);
    assert_ok(device_finish(&rig->device));
}

/* Publishes the other ranks' shards of `whole`, or checks that the device has published its own. */
static void visit_slots(const struct oneshot_gather_args *args, const uint64_t *sequences,
                        const char *whole, int32_t rank) {
    uint32_t span = channel_span(args->stride_bytes), total = 0;
    for (int32_t channel = 0; channel < gather_channels(args->stride_bytes); channel++) {
        struct mailbox_slot *slot =
            mailbox_slot_of(args->mailbox, rank, channel, sequences[channel]);
        uint32_t bytes = channel_bytes(args->shard_bytes[rank], span, channel);
        const char *stretch = whole + (size_t)rank * args->stride_bytes + total;
        assert_in_range(bytes, 0, MAILBOX_SLOT_BYTES);
        if (rank != OWN_RANK) {
            memcpy(slot->data, stretch, bytes);
            slot->flag = mailbox_flag(sequences[channel], bytes);
        }
        assert_int_equal(slot->flag, mailbox_flag(sequences[channel], bytes));
        assert_memory_equal(slot->data, stretch, bytes);
        total += bytes;
    }
    assert_int_equal(total, args->shard_bytes[rank]);
}

static void gather_and_compare(struct rig *rig, struct oneshot_gather_args args,
                               uint64_t *sequences) {
    size_t bytes = (size_t)args.ranks * args.stride_bytes;
    char *whole = host_zeros(rig, bytes, 1), *own = host_zeros(rig, bytes, 1);
    for (int32_t rank = 0; rank < args.ranks; rank++)
        for (size_t word = 0; word < args.shard_bytes[rank] / 8; word++)
            ((uint64_t *)(whole + (size_t)rank * args.stride_bytes))[word] = random_bits(rig);
    size_t own_offset = (size_t)OWN_RANK * args.stride_bytes;
    memcpy(own + own_offset, whole + own_offset, args.stride_bytes);
    args.buffer = put_bytes(rig, own, bytes);
    for (int32_t channel = 0; channel < gather_channels(args.stride_bytes); channel++)
        sequences[channel]++;
    for (int32_t rank = 0; rank < args.ranks; rank++)
        if (rank != OWN_RANK)
            visit_slots(&args, sequences, whole, rank);
    gather(rig, &args);
    visit_slots(&args, sequences, whole, OWN_RANK);
    assert_memory_equal(get_bytes(rig, args.buffer, bytes), whole, bytes);
}

KERNEL_TEST(oneshot_gather_moves_uneven_and_empty_shards, ON_BOTH) {
    static const uint32_t SHARDS[][MAX_RANKS] = {
        {16, 16, 16, 16},
        {8192, 8192, 8192, 8192},
        {24592, 0, 48, 24576},
        {0, 0, 0, 0},
        {4112, 300016, 0, 299984},
        {32, 16400, 8176, 16},
        {16, MAX_ONESHOT_BYTES, MAX_ONESHOT_BYTES - 16, 70000}};
    for (int32_t ranks = 2; ranks <= MAX_RANKS; ranks++) {
        struct oneshot_gather_args args = open_mailbox(rig, ranks);
        uint64_t sequences[GATHER_CHANNELS] = {0};
        for (size_t i = 0; i < COUNT_OF(SHARDS); i++) {
            memcpy(args.shard_bytes, SHARDS[i], sizeof args.shard_bytes);
            args.stride_bytes = 0;
            for (int32_t rank = 0; rank < ranks; rank++)
                args.stride_bytes = max_i32((int32_t)args.stride_bytes, (int32_t)SHARDS[i][rank]);
            gather_and_compare(rig, args, sequences);
        }
        close_mailbox(rig, &args);
    }
}

KERNEL_TEST(oneshot_gather_says_why_a_wait_failed_and_then_sends_nothing, ON_BOTH) {
    for (uint32_t outcome = GATHER_ABORTED; outcome <= GATHER_WRONG_SIZE; outcome++) {
        struct oneshot_gather_args args = open_mailbox(rig, 3);
        args.stride_bytes = args.shard_bytes[0] = args.shard_bytes[2] = 32;
        args.buffer = poisoned(rig, (size_t)args.ranks * args.stride_bytes);
        mailbox_slot_of(args.mailbox, 0, 0, 1)->flag = mailbox_flag(1, 32);
        args.signals->abort = outcome == GATHER_ABORTED;
        if (outcome == GATHER_TIMED_OUT)
            args.timeout_us = 1000;
        if (outcome == GATHER_WRONG_SIZE)
            mailbox_slot_of(args.mailbox, 2, 0, 1)->flag = mailbox_flag(1, 16);
        gather(rig, &args);
        gather(rig, &args);
        assert_int_equal(args.signals->outcomes[0], GATHER_ARRIVED);
        assert_int_equal(args.signals->outcomes[2], outcome);
        assert_int_equal(mailbox_slot_of(args.mailbox, OWN_RANK, 0, 1)->flag, mailbox_flag(1, 0));
        assert_int_equal(mailbox_slot_of(args.mailbox, OWN_RANK, 0, 2)->flag, 0);
        close_mailbox(rig, &args);
    }
}
