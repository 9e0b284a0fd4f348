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
        return (kind == OP_all_gather ? transport->all_gather : transport->all_to_all)(
            transport, args->collective.buffer, args->collective.stride_bytes,
            args->collective.shard_bytes);
    }
    return check_wanted(transport);
}

struct status execute(const struct executor *executor, const struct op_list *list,
                      const struct schedule *schedule) {
    struct device *device = executor->device;
    struct status status = status_ok();
    for (int32_t i = 0; i < schedule->count && !failed(status); i++) {
        const struct launch *launch = &schedule->launches[i];
        union op_args args = op_list_bind(list, launch->op, launch->microbatch);
        device->launch_order = launch->order;
        if (launch->awaits != NO_EVENT)
            device->ops->await_side_stream(device, launch->awaits);
        if (launch->op->kind == OP_all_gather && executor->prefetches)
            prefetch_after(device, list, launch->op);
        if (launch->signals != NO_EVENT)
            device->ops->begin_side_stream(device);
        status = execute_op(executor, launch->op->kind, &args);
        if (launch->signals != NO_EVENT)
            device->ops->end_side_stream(device, launch->signals);
    }
    device->launch_order = (struct launch_order){0};
    /* Whoever waits for the main stream must know that no abandoned gather still writes. */
    for (int32_t event = 0; failed(status) && !device->recording && event < SIDE_STREAM_EVENTS;
         event++)
        device->ops->await_side_stream(device, event);
    return status;
}
