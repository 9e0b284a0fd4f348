#include "worker/bench/absent_ranks.h"

#include "worker/bench/meter.h"

static struct status connect_none(struct transport *transport, const struct start *start) {
    (void)transport;
    (void)start;
    return status_ok();
}

static void close_none(struct transport *transport) {
    (void)transport;
}

/* Three ranks' last microbatch ends in unused rows, which a rotation would bring to the front. The
 * shards that hold such rows are uneven ranges of columns, whose copies may as well be alike. */
static enum rotated_part part_to_rotate(const struct absent_ranks *self,
                                        const size_t *shard_bytes) {
    if (self->settings->precision.activations == ACTIVATIONS_8BIT)
        return ROTATE_CODES_OF_RUNS;
    bool is_even = shard_bytes[0] == shard_bytes[self->transport.ranks - 1];
    return is_even ? ROTATE_SHARD : ROTATE_NOTHING;
}

/* Holds the link for the other ranks' shards and `relayed_bytes` more, and fills their places,
 * which begin at `arrivals`, from one of this rank's. */
static struct status echo(struct transport *transport, const char *own, char *arrivals,
                          size_t stride_bytes, const size_t *shard_bytes, size_t relayed_bytes) {
    const struct absent_ranks *self = (struct absent_ranks *)transport;
    const struct bench_settings *settings = self->settings;
    struct workload work = {"absent ranks",
                            .passing_bytes = (double)stride_bytes * transport->ranks,
                            .link_bytes = (double)relayed_bytes};
    for (int32_t rank = 0; rank < transport->ranks; rank++)
        work.link_bytes += rank != transport->rank ? (double)shard_bytes[rank] : 0;
    struct device *gpu = self->gpu;
    double wire_us = settings->link_gbps > 0 ? 1e-3 * work.link_bytes / settings->link_gbps : 0;
    if (settings->link_latency_us + wire_us > 0)
        occupy_link(gpu, settings->link_latency_us + wire_us);
    echo_shard(gpu, own, stride_bytes, arrivals, stride_bytes, transport->ranks, transport->rank,
               part_to_rotate(self, shard_bytes));
    meter_note(work);
    return status_ok();
}

static struct status echo_gather(struct transport *transport, void *buffer, size_t stride_bytes,
                                 const size_t *shard_bytes) {
    return echo(transport, (char *)buffer + transport->rank * stride_bytes, buffer, stride_bytes,
                shard_bytes, 0);
}

/* Four nodes relay by default, since they may be a ring. */
static struct status echo_all_to_all(struct transport *transport, void *buffer, size_t stride_bytes,
                                     const size_t *shard_bytes) {
    return echo(transport, buffer, (char *)buffer + transport->ranks * stride_bytes, stride_bytes,
                shard_bytes, transport->ranks == 4 ? stride_bytes : 0);
}

struct absent_ranks absent_ranks(const struct bench_settings *settings, struct device *gpu,
                                 int32_t ranks) {
    static const atomic_bool NEVER;
    return (struct absent_ranks){
        {.connect = connect_none,
         .all_gather = echo_gather,
         .all_to_all = echo_all_to_all,
         .close = close_none,
         .aborted = &NEVER,
         .ranks = ranks,
         .is_remote = ranks > 1 && settings->link_latency_us > 0 && !settings->no_prefetch},
        settings,
        gpu};
}
