#include "worker/doctor/checks.h"
#include "worker/transport/gather_trial.h"
#include "worker/transport/nccl/nccl_log.h"
#include "worker/transport/small_gathers.h"

enum {
    SMALL_SHARD_BYTES = 8 << 10, /* about a decoding row's */
    LARGE_SHARD_BYTES = 8 << 20,
};

static const struct timing_effort SMALL_EFFORT = {.gathers = 32, .replays = 3, .samples = 3};
static const struct timing_effort LARGE_EFFORT = {.gathers = 2, .replays = 1, .samples = 3};

/* Well short of what owners of Sparks report: 22-90 us, and 20-24 GB/s, or 7-9 on a triangle. One
 * of a cable's two devices alone gives about 12 GB/s. */
static const double SLOW_US = 150, SLOW_PAIR_GB_S = 15, SLOW_GB_S = 5;

static void report_transport(const struct reporter *reporter, const struct device *device,
                             bool over_rdma) {
    if (device->kind == DEVICE_CPU) {
        report(reporter, GRADE_OK, "transport", "ZeroMQ over TCP, as always between CPUs");
        return;
    }
    struct nccl_choice choice = nccl_log_choice();
    if (choice.routes[0] == '\0')
        report(reporter, GRADE_WARNING, "transport",
               "NCCL's log did not say; unset NCCL_DEBUG_FILE and NCCL_DEBUG_SUBSYS");
    else if (choice.over_tcp && over_rdma)
        report(reporter, GRADE_FAILURE, "transport",
               "NCCL chose %s, which is TCP and many times slower than RDMA; put right what the "
               "rdma and settings lines say, and restart this worker",
               choice.routes);
    else if (choice.over_tcp)
        report(reporter, GRADE_OK, "transport", "NCCL chose %s, as it must where ranks share a GPU",
               choice.routes);
    else
        report(reporter, GRADE_OK, "transport", "NCCL chose %s%s%s", choice.routes,
               choice.devices[0] != '\0' ? ", with " : "", choice.devices);
}

static struct status report_latency(const struct reporter *reporter,
                                    const struct gather_trial *trial, const char *check,
                                    const char *name, bool over_rdma) {
    double us;
    TRY(time_gather(trial, SMALL_SHARD_BYTES, SMALL_EFFORT, &us));
    bool slow = over_rdma && us > SLOW_US;
    report_measure(reporter, slow ? GRADE_WARNING : GRADE_OK, check, us,
                   "%.0f us for a gather of %d KiB from each rank, by %s%s%s", us,
                   SMALL_SHARD_BYTES >> 10, name,
                   trial->device->ops->begin_graph ? " in a graph" : "",
                   slow ? ", which is slow; stop other work on the nodes and their links" : "");
    return status_ok();
}

static struct status report_bandwidth(const struct reporter *reporter,
                                      const struct gather_trial *trial, bool over_rdma) {
    int32_t ranks = trial->transport->ranks;
    double us;
    TRY(time_gather(trial, LARGE_SHARD_BYTES, LARGE_EFFORT, &us));
    double gb_s = (ranks - 1) * 1e-3 * LARGE_SHARD_BYTES / us;
    bool slow = over_rdma && gb_s < (ranks == 2 ? SLOW_PAIR_GB_S : SLOW_GB_S);
    report_measure(reporter, slow ? GRADE_WARNING : GRADE_OK, "bandwidth", gb_s,
                   "%.3g GB/s received in a gather of %d MiB from each rank%s", gb_s,
                   LARGE_SHARD_BYTES >> 20,
                   slow ? ", which is slow; see that both devices of each cable are in use" : "");
    return status_ok();
}

struct status check_gathers(const struct reporter *reporter, struct transport *transport,
                            struct device *device, bool over_rdma, void **buffer) {
    const struct small_gathers *found = small_gathers_of(transport);
    size_t buffer_bytes = (size_t)transport->ranks * LARGE_SHARD_BYTES;
    TRY(device->ops->allocate(device, buffer_bytes, buffer));
    struct gather_trial trial = {found->bulk, found->bulk->all_gather, device, *buffer,
                                 buffer_bytes};
    struct gather_shape large = even_shape(LARGE_SHARD_BYTES);
    TRY(check_gather_rounds(&trial, &large, 1, 1));
    report_transport(reporter, device, over_rdma);
    TRY(report_bandwidth(reporter, &trial, over_rdma));
    TRY(report_latency(reporter, &trial, "latency", found->bulk_name, over_rdma));
    if (found->oneshot) {
        trial.transport = found->oneshot;
        trial.gather = found->oneshot->all_gather;
        TRY(report_latency(reporter, &trial, "one-shot", found->oneshot_name, over_rdma));
    }
    report(reporter, found->has_failed ? GRADE_WARNING : GRADE_OK, "choice", "%s", found->summary);
    return status_ok();
}
