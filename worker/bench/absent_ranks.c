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

static struct status echo_gather(struct transport *transport, void *buffer, size_t stride_bytes,
                                 const size_t *shard_bytes) {
    const struct absent_ranks *self = (struct absent_ranks *)transport;
    const struct bench_settings *settings = self->settings;
    struct workload work = {"absent ranks",
                            .passing_bytes = (double)stride_bytes * transport->ranks};
    for (int32_t rank = 1; rank < transport->ranks; rank++)
        work.link_bytes += (double)shard_bytes[rank];
    struct device *gpu = self->gpu;
    double wire_us = settings->link_gbps > 0 ? 1e-3 * work.link_bytes / settings->link_gbps : 0;
    if (settings->link_latency_us + wire_us > 0)
        occupy_link(gpu, settings->link_latency_us + wire_us);
    /* The copy counts as work even when the gather is on the side stream, so no link hides it. */
    void *gather_stream = gpu->stream;
    gpu->stream = self->work_stream;
    echo_part(gpu, buffer, stride_bytes, transport->ranks);
    meter_note(work);
    gpu->stream = gather_stream;
    return status_ok();
}

struct absent_ranks absent_ranks(const struct bench_settings *settings, struct device *gpu,
                                 int32_t ranks) {
    static const atomic_bool NEVER;
    return (struct absent_ranks){
        {.connect = connect_none,
         .all_gather = echo_gather,
         .close = close_none,
         .aborted = &NEVER,
         .ranks = ranks,
         .is_remote = ranks > 1 && settings->link_latency_us > 0 && !settings->no_prefetch},
        settings,
        gpu,
        gpu->stream};
}
