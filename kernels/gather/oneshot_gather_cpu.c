/* The CPU's gather has ended when it returns. It raises every channel's flag before it waits for
 * any, as a GPU's blocks do side by side. */
#include <sys/param.h>
#include <unistd.h>

#include "base/clock.h"
#include "kernels/device/device.h"

/* A nap grows with the wait, so that it adds little to it. */
enum { SHORTEST_NAP_US = 10, LONGEST_NAP_US = 2000, NAPS_IN_A_WAIT = 8 };

static char *stretch_of(const struct oneshot_gather_args *args, int32_t rank, int32_t channel) {
    return (char *)args->buffer + (size_t)rank * args->stride_bytes +
           (size_t)channel * channel_span(args->stride_bytes);
}

static uint32_t bytes_of(const struct oneshot_gather_args *args, int32_t rank, int32_t channel) {
    return channel_bytes(args->shard_bytes[rank], channel_span(args->stride_bytes), channel);
}

static void publish(const struct oneshot_gather_args *args, int32_t channel) {
    uint64_t sequence = ++args->progress->sequences[channel];
    struct mailbox_slot *slot = mailbox_slot_of(args->mailbox, args->rank, channel, sequence);
    uint32_t bytes = bytes_of(args, args->rank, channel);
    memcpy(slot->data, stretch_of(args, args->rank, channel), bytes);
    __atomic_store_n(&slot->flag, mailbox_flag(sequence, bytes), __ATOMIC_RELEASE);
}

static enum gather_outcome await_flag(const struct oneshot_gather_args *args,
                                      const struct mailbox_slot *slot, uint64_t due) {
    for (int64_t start_us = monotonic_us();;) {
        int64_t waited_us = monotonic_us() - start_us;
        uint64_t flag = __atomic_load_n(&slot->flag, __ATOMIC_ACQUIRE);
        if (flag_sequence(flag) == flag_sequence(due))
            return flag == due ? GATHER_ARRIVED : GATHER_WRONG_SIZE;
        if (__atomic_load_n(&args->signals->abort, __ATOMIC_RELAXED))
            return GATHER_ABORTED;
        if (waited_us > args->timeout_us)
            return GATHER_TIMED_OUT;
        usleep(MIN(MAX(waited_us / NAPS_IN_A_WAIT, SHORTEST_NAP_US), LONGEST_NAP_US));
    }
}

static void receive(const struct oneshot_gather_args *args, int32_t rank, int32_t channel) {
    uint64_t sequence = args->progress->sequences[channel];
    const struct mailbox_slot *slot = mailbox_slot_of(args->mailbox, rank, channel, sequence);
    uint32_t bytes = bytes_of(args, rank, channel);
    enum gather_outcome outcome = await_flag(args, slot, mailbox_flag(sequence, bytes));
    if (outcome == GATHER_ARRIVED) {
        memcpy(stretch_of(args, rank, channel), slot->data, bytes);
        return;
    }
    args->progress->has_failed = true;
    args->signals->outcomes[rank] = outcome;
}

void oneshot_gather_cpu(struct device *device, const struct oneshot_gather_args *args) {
    (void)device;
    int32_t channels = gather_channels(args->stride_bytes);
    for (int32_t channel = 0; channel < channels && !args->progress->has_failed; channel++)
        publish(args, channel);
    for (int32_t channel = 0; channel < channels; channel++)
        for (int32_t rank = 0; rank < args->ranks && !args->progress->has_failed; rank++)
            if (rank != args->rank)
                receive(args, rank, channel);
}
