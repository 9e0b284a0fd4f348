#include "worker/transport/oneshot/oneshot.h"

#include <stdlib.h>
#include <sys/param.h>

#include "worker/transport/kinds.h"
#include "worker/transport/oneshot/proxy.h"

/* Behind a GPU the proxy spins through the gaps between a reply's steps. A CPU rank needs the core
 * for its own work. */
static const int64_t SPIN_US[] = {[DEVICE_CPU] = 0, [DEVICE_CUDA] = 20 * 1000};

struct oneshot {
    struct transport base;
    struct device *device;
    struct wire *wire;
    struct proxy *proxy;
    struct gather_progress *progress;
    struct gather_signals *signals;
    int64_t timeout_ms;
};

static struct status check_waits(struct transport *transport) {
    const struct oneshot *self = (struct oneshot *)transport;
    uint32_t outcomes[MAX_RANKS];
    for (int32_t rank = 0; rank < MAX_RANKS; rank++)
        outcomes[rank] = __atomic_load_n(&self->signals->outcomes[rank], __ATOMIC_SEQ_CST);
    /* These come second, so that an aborted wait is never reported without its cause. */
    TRY(check_wanted(transport));
    TRY(proxy_check(self->proxy));
    for (int32_t rank = 0; rank < MAX_RANKS; rank++) {
        if (outcomes[rank] == GATHER_TIMED_OUT)
            return status_error(STATUS_IO, "rank %d's shard of a gather did not come within %g s",
                                rank, 1e-3 * (double)self->timeout_ms);
        if (outcomes[rank] == GATHER_WRONG_SIZE)
            return status_error(STATUS_IO, "rank %d sent a shard of another size than was due",
                                rank);
        if (outcomes[rank] == GATHER_ABORTED)
            return status_error(STATUS_ABORTED, "the gather was abandoned");
    }
    return status_ok();
}

static struct status gather(struct transport *transport, void *buffer, size_t stride_bytes,
                            const size_t *shard_bytes) {
    struct oneshot *self = (struct oneshot *)transport;
    INVARIANT(stride_bytes <= MAX_ONESHOT_BYTES);
    struct oneshot_gather_args args = {.buffer = buffer,
                                       .stride_bytes = (uint32_t)stride_bytes,
                                       .rank = transport->rank,
                                       .ranks = transport->ranks,
                                       .mailbox = self->wire->mailbox,
                                       .progress = self->progress,
                                       .signals = self->signals,
                                       .timeout_us = 1000 * self->timeout_ms};
    for (int32_t rank = 0; rank < transport->ranks; rank++)
        args.shard_bytes[rank] = (uint32_t)shard_bytes[rank];
    proxy_wake(self->proxy);
    self->device->ops->oneshot_gather(self->device, &args);
    return check_waits(transport);
}

static void note_replay(struct transport *transport, int32_t gathers) {
    (void)gathers;
    proxy_wake(((struct oneshot *)transport)->proxy);
}

static void abandon_gathers(struct transport *transport) {
    struct gather_signals *signals = ((struct oneshot *)transport)->signals;
    if (signals)
        __atomic_store_n(&signals->abort, true, __ATOMIC_SEQ_CST);
}

static void close_oneshot(struct transport *transport) {
    struct oneshot *self = (struct oneshot *)transport;
    struct device *device = self->device;
    if (self->proxy)
        proxy_stop(self->proxy);
    /* What an abandoned gather met is of no account. A broken device says so again. */
    (void)device_finish(device);
    self->wire->close(self->wire);
    device->ops->release(device, self->progress);
    device->ops->release_host(device, self->signals);
    free(self);
}

struct status oneshot_open(const struct transport_settings *settings, struct wire *wire,
                           struct transport **transport) {
    struct oneshot *self = transport_allocate(settings, sizeof *self);
    struct device *device = self->device = settings->device;
    *transport = &self->base;
    self->base.all_gather = gather;
    self->base.all_to_all = NULL;
    self->base.check = check_waits;
    self->base.replayed = note_replay;
    self->base.abandon = abandon_gathers;
    self->base.close = close_oneshot;
    self->wire = wire;
    TRY(device->ops->allocate(device, sizeof *self->progress, (void **)&self->progress));
    TRY(device->ops->allocate_host(device, sizeof *self->signals, (void **)&self->signals));
    *self->signals = (struct gather_signals){0};
    self->proxy = proxy_start(
        (struct proxy_settings){wire, self->signals, settings->aborted, SPIN_US[device->kind]});
    return status_ok();
}

void oneshot_set_timeout(struct transport *transport, int64_t timeout_ms) {
    ((struct oneshot *)transport)->timeout_ms = timeout_ms;
}

/* Every gather uses the first channel. */
uint64_t oneshot_count(const struct transport *transport) {
    const struct mailbox_slot *slots =
        ((const struct oneshot *)transport)->wire->mailbox->slots[transport->rank][0];
    return flag_sequence(MAX(__atomic_load_n(&slots[0].flag, __ATOMIC_ACQUIRE),
                             __atomic_load_n(&slots[1].flag, __ATOMIC_ACQUIRE)));
}
