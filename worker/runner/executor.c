#include "worker/runner/executor.h"

/* Prefetches the weights that are read after a gather, as far as those of the first GEMM. */
static void prefetch_after(struct device *device, const struct op_list *list, const struct op *op) {
    struct prefetch_args next = {0};
    int32_t count = 0;
    for (; op < list->ops + list->op_count && op->kind != OP_gemm; op++)
        if (op->kind == OP_mhc && op->args.mhc.weights)
            next.matrices[count++] = &op->args.mhc.weights->fn;
    if (op == list->ops + list->op_count)
        return;
    struct gemm_args gemm = op_list_bind(list, op, 0).gemm;
    for (int32_t i = 0; i < MAX_GEMM_PROBLEMS && count < MAX_PREFETCHED; i++)
        next.matrices[count++] = gemm.problems[i].matrix;
    next.tiles = gemm.tiles;
    if (gemm.tiles)
        next.tile_count = expert_tile_count(gemm.picks, next.matrices[0]->count, gemm.tile_rows);
    device->ops->prefetch(device, &next);
}

static collective_function *collective_for(const struct executor *executor, enum op_kind kind) {
    const struct transport *transport = executor->transport;
    if (kind == OP_all_to_all)
        return transport->all_to_all;
    return executor->is_short_step && transport->small_gather ? transport->small_gather
                                                              : transport->all_gather;
}

struct status execute_op(const struct executor *executor, enum op_kind kind,
                         const union op_args *args) {
    struct transport *transport = executor->transport;
    switch (kind) {
#define RUN_ON_DEVICE(name)                                                                        \
    case OP_##name:                                                                                \
        executor->device->ops->name(executor->device, &args->name);                                \
        break;
        DEVICE_OPERATIONS(RUN_ON_DEVICE)
    case OP_all_gather:
    case OP_all_to_all:
        return collective_for(executor, kind)(transport, args->collective.buffer,
                                              args->collective.stride_bytes,
                                              args->collective.shard_bytes);
    }
    return check_wanted(transport);
}

static struct status execute_timed_op(const struct executor *executor, enum op_kind kind,
                                      const union op_args *args) {
    TRY(profiler_begin_launch(executor->profiler));
    TRY(execute_op(executor, kind, args));
    return profiler_end_launch(executor->profiler, kind, args);
}

/* A stream takes its events in turn. One that has been recorded again by the time that it is
 * awaited stands for a later launch of the same stream, which serves as well. */
static int32_t event_of(const struct launch *launch) {
    return launch->stream * STREAM_EVENTS + launch->place % STREAM_EVENTS;
}

static struct status issue(const struct executor *executor, const struct schedule *schedule,
                           const struct launch *launch) {
    struct device *device = executor->device;
    union op_args args = op_list_bind(schedule->list, launch->op, launch->microbatch);
    device->launch_order = launch->order;
    device->ops->use_stream(device, launch->stream);
    for (int32_t stream = 0; stream < DEVICE_STREAMS; stream++)
        if (launch->awaits[stream] != NO_LAUNCH)
            device->ops->await_event(device, event_of(&schedule->launches[launch->awaits[stream]]));
    if (launch->op->kind == OP_all_gather && executor->prefetches)
        prefetch_after(device, schedule->list, launch->op);
    struct status status = executor->profiler ? execute_timed_op(executor, launch->op->kind, &args)
                                              : execute_op(executor, launch->op->kind, &args);
    if (schedule->is_concurrent)
        device->ops->record_event(device, event_of(launch));
    return status;
}

/* Makes all later work of one stream follow all earlier work of another. */
static void follow(struct device *device, int32_t later, int32_t earlier) {
    device->ops->use_stream(device, earlier);
    device->ops->record_event(device, earlier * STREAM_EVENTS);
    device->ops->use_stream(device, later);
    device->ops->await_event(device, earlier * STREAM_EVENTS);
}

struct status execute(const struct executor *executor, struct schedule *schedule) {
    struct device *device = executor->device;
    struct status status = status_ok();
    for (int32_t stream = 1; schedule->is_concurrent && stream < DEVICE_STREAMS; stream++)
        follow(device, stream, MAIN_STREAM);
    for (int32_t issued = 0; !failed(status) && schedule_extend(schedule);)
        for (; issued < schedule->count && !failed(status); issued++)
            status = issue(executor, schedule, &schedule->launches[issued]);
    for (int32_t stream = 1; schedule->is_concurrent && stream < DEVICE_STREAMS; stream++)
        follow(device, MAIN_STREAM, stream);
    device->launch_order = (struct launch_order){0};
    return status;
}
