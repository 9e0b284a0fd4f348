/* A single rank writes straight into the whole. Several write into their own stretch of the
 * staging, which the transport fills with the others', and `assemble` interleaves. */
#include "worker/model/gather.h"

struct split_output split_columns(const struct pass *pass, void *whole, int32_t rows,
                                  struct cut cut, size_t item_bytes) {
    struct split_output output = {whole, rows, {0}};
    int32_t ranks = pass->share->assignment.ranks;
    for (int32_t rank = 0; rank < ranks; rank++)
        output.bounds[rank + 1] =
            output.bounds[rank] + slice_of(cut.total, cut.granule, ranks, rank).count * item_bytes;
    return output;
}

/* Of the rank's parts of the first `outputs` outputs. */
static size_t bytes_before(const struct gather *gather, int32_t rank, int32_t outputs) {
    size_t bytes = 0;
    for (const struct split_output *output = gather->outputs; output < gather->outputs + outputs;
         output++)
        bytes += (size_t)output->rows * (output->bounds[rank + 1] - output->bounds[rank]);
    return bytes;
}

static void *staged_part(const struct pass *pass, const struct gather *gather, int32_t rank,
                         int32_t output) {
    return (char *)pass->scratch->gather_staging + rank * gather->stride_bytes +
           bytes_before(gather, rank, output);
}

struct gather gather_both(const struct pass *pass, struct split_output first,
                          struct split_output second) {
    const struct assignment *group = &pass->share->assignment;
    struct gather gather = {.outputs = {first, second}, .mine = {first.whole, second.whole}};
    if (group->ranks == 1)
        return gather;
    for (int32_t rank = 0; rank < group->ranks; rank++) {
        gather.part_bytes[rank] = bytes_before(&gather, rank, MAX_GATHER_OUTPUTS);
        if (gather.part_bytes[rank] > gather.stride_bytes)
            gather.stride_bytes = gather.part_bytes[rank];
    }
    INVARIANT(group->ranks * gather.stride_bytes <= pass->scratch->gather_capacity);
    for (int32_t i = 0; i < MAX_GATHER_OUTPUTS; i++)
        gather.mine[i] = staged_part(pass, &gather, group->rank, i);
    return gather;
}

static void assemble(struct pass *pass, const struct gather *gather, int32_t index) {
    const struct split_output *output = &gather->outputs[index];
    struct assemble_args args = {.ranks = pass->share->assignment.ranks,
                                 .rows = output->rows,
                                 .whole = output->whole,
                                 .key = scramble(++pass->gathers),
                                 .digest = pass->step->device.digest};
    memcpy(args.bounds, output->bounds, sizeof args.bounds);
    for (int32_t rank = 0; rank < args.ranks; rank++)
        args.parts[rank] = staged_part(pass, gather, rank, index);
    pass->device->ops->assemble(pass->device, &args);
}

void all_gather(struct pass *pass, const struct gather *gather) {
    if (pass->share->assignment.ranks == 1 || failed(pass->status))
        return;
    pass->status = pass->transport->all_gather(pass->transport, pass->scratch->gather_staging,
                                               gather->stride_bytes, gather->part_bytes);
    for (int32_t i = 0; i < MAX_GATHER_OUTPUTS && gather->outputs[i].whole; i++)
        if (!failed(pass->status))
            assemble(pass, gather, i);
}

void project_output(struct pass *pass, const struct matrix *matrix, const void *input) {
    struct gather output = gather_columns(pass, pass->scratch->block_output, pass->share->hidden);
    RUN(pass, linear, {product_of(matrix, input, output.mine[0])}, .rows = pass->rows);
    all_gather(pass, &output);
}
