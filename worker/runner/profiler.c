#include "worker/runner/profiler.h"

#include "base/clock.h"
#include "worker/transport/small_gathers.h"

/* await_device() sleeps between its polls for longer than most of a decode step's kernels take, so
 * the profiler first polls for this long without sleeping. */
enum { SPIN_US = 1000 };

static struct status await_promptly(const struct profiler *profiler) {
    bool idle = false;
    for (int64_t end_us = monotonic_us() + SPIN_US; !idle && monotonic_us() < end_us;)
        TRY(profiler->device->ops->poll(profiler->device, &idle));
    return idle ? status_ok() : await_device(profiler->transport, profiler->device);
}

static enum work_kind work_kind_of(enum op_kind kind, const union op_args *args) {
    switch (kind) {
    case OP_gemm:
        return args->gemm.tiles != NULL ? WORK_EXPERTS : WORK_DENSE;
    case OP_exl3_rotate:
        return args->exl3_rotate.matrix->count > 1 ? WORK_EXPERTS : WORK_DENSE;
    case OP_attention:
    case OP_kv_append:
        return WORK_ATTENTION;
    case OP_scores:
    case OP_select:
    case OP_merge:
        return WORK_INDEXER;
    case OP_delta:
        return WORK_DELTA;
    case OP_mhc:
        return WORK_MHC;
    case OP_route:
    case OP_sort:
    case OP_combine:
        return WORK_ROUTING;
    case OP_assemble:
    case OP_digest:
        return WORK_ASSEMBLY;
    case OP_sample:
        return WORK_SAMPLING;
    case OP_all_gather:
        return WORK_ALL_GATHER;
    case OP_all_to_all:
        return WORK_ALL_TO_ALL;
    default:
        return WORK_ROWWISE;
    }
}

struct status profiler_begin_launch(struct profiler *profiler) {
    TRY(await_promptly(profiler));
    profiler->oneshot_gathers = small_gathers_count(profiler->transport);
    profiler->began_us = monotonic_us();
    return status_ok();
}

struct status profiler_end_launch(struct profiler *profiler, enum op_kind kind,
                                  const union op_args *args) {
    const struct transport *transport = profiler->transport;
    TRY(await_promptly(profiler));
    int64_t elapsed_us = monotonic_us() - profiler->began_us;
    enum work_kind work = work_kind_of(kind, args);
    if (work == WORK_ALL_GATHER && small_gathers_count(transport) != profiler->oneshot_gathers)
        work = WORK_ONESHOT_GATHER;
    struct work_total *total = &profiler->profile.work[work];
    total->launches++;
    total->us += (uint64_t)elapsed_us;
    for (int32_t rank = 0; work_crosses_links(work) && rank < transport->ranks; rank++)
        if (rank != transport->rank)
            total->received_bytes += args->collective.shard_bytes[rank];
    return status_ok();
}
