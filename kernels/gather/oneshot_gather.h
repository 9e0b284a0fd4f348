/* An all-gather in one shot, through a mailbox in pinned host memory. A rank writes its shard to
 * its own slots and raises their flags, waits for the other ranks' flags, and copies their shards
 * to device memory. Either the ranks share one mailbox, or each has a copy, and something carries
 * every slot to the other copies, its data before its flag.
 *
 * A shard is cut among several channels, which never wait for one another. Each numbers its
 * gathers in device memory, so a recorded gather can be replayed, and uses its two slots in turn.
 * Two suffice because even an empty shard raises its flag: a rank cannot finish gather n + 1 until
 * every other has finished gather n, and so has read the slot that gather n + 2 will overwrite. */
#ifndef KERNELS_GATHER_ONESHOT_GATHER_H
#define KERNELS_GATHER_ONESHOT_GATHER_H

#include "kernels/device/operation.h"
#include "proto/model/limits.h"

enum {
    GATHER_CHANNELS = 8,
    MAILBOX_SLOT_BYTES = 128 << 10,
    MAX_ONESHOT_BYTES = GATHER_CHANNELS * MAILBOX_SLOT_BYTES, /* of one rank's shard */
    LEAST_CHANNEL_BYTES = 8192, /* With less to carry, another flag costs more than it saves. */
    CACHE_LINE_BYTES = 128,
    FLAG_SIZE_BITS = 20,
};

/* The flag is one word, so that the gather's number and the data's size arrive together. */
struct mailbox_slot {
    uint64_t flag;
    char padding[CACHE_LINE_BYTES - sizeof(uint64_t)];
    char data[MAILBOX_SLOT_BYTES];
};

/* It starts zeroed. */
struct mailbox {
    struct mailbox_slot slots[MAX_RANKS][GATHER_CHANNELS][2];
};

/* This is one rank's own device memory. It starts zeroed. */
struct gather_progress {
    uint64_t sequences[GATHER_CHANNELS]; /* the number of each channel's last gather, from 1 */
    uint32_t has_failed;                 /* Later gathers then return at once, and send nothing. */
};

enum gather_outcome { GATHER_ARRIVED, GATHER_ABORTED, GATHER_TIMED_OUT, GATHER_WRONG_SIZE };

/* The host and the device speak through this pinned memory while a gather waits. */
struct gather_signals {
    uint32_t abort;               /* The host sets it, and every wait ends. */
    uint32_t outcomes[MAX_RANKS]; /* A wait for this rank's shard failed, and says why here. */
};

/* Rank r's shard is `shard_bytes[r]` at `buffer` + r * `stride_bytes`. Sizes are multiples of 16.
 * After a failure, the other ranks' shards are undefined. */
struct oneshot_gather_args {
    void *buffer;
    uint32_t stride_bytes, shard_bytes[MAX_RANKS];
    int32_t rank, ranks;
    struct mailbox *mailbox;
    struct gather_progress *progress;
    struct gather_signals *signals;
    int64_t timeout_us;
};

/* The number wraps after 2^44 gathers, which is decades of decoding. */
PORTABLE uint64_t mailbox_flag(uint64_t sequence, uint32_t bytes) {
    return sequence << FLAG_SIZE_BITS | bytes;
}

PORTABLE uint64_t flag_sequence(uint64_t flag) {
    return flag >> FLAG_SIZE_BITS;
}

PORTABLE uint32_t flag_bytes(uint64_t flag) {
    return (uint32_t)flag & ((1U << FLAG_SIZE_BITS) - 1);
}

PORTABLE struct mailbox_slot *mailbox_slot_of(struct mailbox *mailbox, int32_t rank,
                                              int32_t channel, uint64_t sequence) {
    return &mailbox->slots[rank][channel][sequence % 2];
}

/* A gather uses its first channels. The stride alone decides how many, so all ranks agree. */
PORTABLE int32_t gather_channels(uint32_t stride_bytes) {
    return max_i32(1, min_i32((int32_t)(stride_bytes / LEAST_CHANNEL_BYTES), GATHER_CHANNELS));
}

/* Channel c carries the bytes of each shard from c times this on. */
PORTABLE uint32_t channel_span(uint32_t stride_bytes) {
    return (uint32_t)round_up(ceil_div((int32_t)stride_bytes, gather_channels(stride_bytes)),
                              CACHE_LINE_BYTES);
}

PORTABLE uint32_t channel_bytes(uint32_t shard_bytes, uint32_t span, int32_t channel) {
    return max_i32(0, min_i32((int32_t)shard_bytes - channel * (int32_t)span, (int32_t)span));
}

#endif
