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

static void *staged_part(const struct gather *gather, int32_t rank, int32_t output) {
    return (char *)gather->staging + rank * gather->stride_bytes +
           bytes_before(gather, rank, output);
}

static bool in_part(const struct pass *pass) {
    return pass->overlaps && pass->parts_begun > 0;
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
    size_t capacity = pass->scratch->gather_capacity / (in_part(pass) ? STEP_PARTS : 1);
    INVARIANT(group->ranks * gather.stride_bytes <= capacity);
    gather.staging = (char *)pass->scratch->gather_staging +
                     (in_part(pass) ? (pass->parts_begun - 1) * capacity : 0);
    for (int32_t i = 0; i < MAX_GATHER_OUTPUTS; i++)
        gather.mine[i] = staged_part(&gather, group->rank, i);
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
        args.parts[rank] = staged_part(gather, rank, index);
    pass->device->ops->assemble(pass->device, &args);
}

static void assemble_all(struct pass *pass, const struct gather *gather) {
    for (int32_t i = 0; i < MAX_GATHER_OUTPUTS && gather->outputs[i].whole; i++)
        if (!failed(pass->status))
            assemble(pass, gather, i);
}

static void exchange(struct pass *pass, const struct gather *gather) {
    pass->status = pass->transport->all_gather(pass->transport, gather->staging,
                                               gather->stride_bytes, gather->part_bytes);
}

void all_gather(struct pass *pass, const struct gather *gather) {
    if (pass->share->assignment.ranks == 1 || failed(pass->status))
        return;
    if (!in_part(pass)) {
        exchange(pass, gather);
        assemble_all(pass, gather);
        return;
    }
    int32_t part = pass->parts_begun - 1;
    INVARIANT(!pass->under_way[part].staging);
    pass->under_way[part] = *gather;
    pass->device->ops->begin_aside(pass->device);
    exchange(pass, gather);
    pass->device->ops->end_aside(pass->device, part);
}

static void finish_gather(struct pass *pass, int32_t part) {
    struct gather *gather = &pass->under_way[part];
    if (!gather->staging)
        return;
    pass->device->ops->await_aside(pass->device, part);
    assemble_all(pass, gather);
    gather->staging = NULL;
}

void finish_gathers(struct pass *pass) {
    for (int32_t part = 0; part < STEP_PARTS; part++)
        finish_gather(pass, part);
}

bool next_part(struct pass *pass) {
    int32_t parts = pass->overlaps ? STEP_PARTS : 1, part = pass->parts_begun;
    bool more = part < parts;
    struct slice rows = slice_of(pass->step->batch.rows, 1, more ? parts : 1, more ? part : 0);
    pass->first_row = rows.first;
    pass->rows = rows.count;
    pass->parts_begun = more ? part + 1 : 0;
    if (more)
        finish_gather(pass, part);
    return more;
}

void project_output(struct pass *pass, const struct matrix *matrix, void *input) {
    while (next_part(pass)) {
        struct gather output =
            gather_columns(pass, pass->scratch->block_output, pass->share->hidden);
        RUN(pass, linear,
            {product_of(matrix, part_of(pass, input, matrix->inputs), output.mine[0])},
            .rows = pass->rows);
        all_gather(pass, &output);
    }
}
