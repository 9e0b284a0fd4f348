/* A single rank writes straight into the whole. Several write into their own stretch of the
 * staging, which the transport fills with the others', and `assemble` interleaves. */
#include "worker/parallel/collectives.h"

struct split_output split_columns(const struct pass *pass, void *whole, int32_t rows,
                                  struct shard shard, size_t item_bytes) {
    struct split_output output = {whole, rows, {0}};
    int32_t ranks = pass->sharding->assignment.ranks;
    for (int32_t rank = 0; rank < ranks; rank++)
        output.bounds[rank + 1] =
            output.bounds[rank] +
            slice_of(shard.total, shard.granule, ranks, rank).count * item_bytes;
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

static int32_t current_part(const struct pass *pass) {
    return in_part(pass) ? pass->parts_begun - 1 : 0;
}

struct gather gather_both(const struct pass *pass, struct split_output first,
                          struct split_output second) {
    const struct assignment *group = &pass->sharding->assignment;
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
    gather.staging = (char *)pass->scratch->gather_staging + current_part(pass) * capacity;
    for (int32_t i = 0; i < MAX_GATHER_OUTPUTS; i++)
        gather.mine[i] = staged_part(&gather, group->rank, i);
    return gather;
}

static struct assemble_output parts_of(struct pass *pass, const struct gather *gather,
                                       int32_t index) {
    const struct split_output *output = &gather->outputs[index];
    struct gathered input = {.ranks = pass->sharding->assignment.ranks,
                             .number = ++pass->gathers,
                             .digest = pass->step->device.digest};
    memcpy(input.bounds, output->bounds, sizeof input.bounds);
    for (int32_t rank = 0; rank < input.ranks; rank++)
        input.shards[rank] = staged_part(gather, rank, index);
    return (struct assemble_output){input, output->whole, output->rows};
}

static void note_side_streams(struct pass *pass) {
    pass->device->launch_order.beside_collective = false;
    for (int32_t part = 0; part < STEP_PARTS; part++)
        pass->device->launch_order.beside_collective |= pass->under_way[part].aside;
}

static void assemble(struct pass *pass, struct gather *gather) {
    struct assemble_output first = parts_of(pass, gather, 0), second = {0};
    if (gather->outputs[1].whole)
        second = parts_of(pass, gather, 1);
    if (!failed(pass->status))
        RUN(pass, assemble, {first, second});
    gather->staging = NULL;
}

void all_gather(struct pass *pass, const struct gather *gather) {
    if (pass->sharding->assignment.ranks == 1 || failed(pass->status))
        return;
    int32_t part = current_part(pass);
    struct gather *under_way = &pass->under_way[part];
    INVARIANT(!under_way->staging);
    *under_way = *gather;
    under_way->aside = in_part(pass);
    note_side_streams(pass);
    if (under_way->aside)
        pass->device->ops->begin_side_stream(pass->device);
    pass->exchanges++;
    pass->status = pass->transport->all_gather(pass->transport, gather->staging,
                                               gather->stride_bytes, gather->part_bytes);
    if (under_way->aside)
        pass->device->ops->end_side_stream(pass->device, part);
    else if (!gather->ends_block)
        assemble(pass, under_way);
}

/* Gives the part's gather once it has arrived, or NULL if it has none. */
static struct gather *await_gather(struct pass *pass, int32_t part) {
    struct gather *gather = &pass->under_way[part];
    if (gather->aside)
        pass->device->ops->await_side_stream(pass->device, part);
    gather->aside = false;
    note_side_streams(pass);
    return gather->staging ? gather : NULL;
}

void finish_gathers(struct pass *pass) {
    for (int32_t part = 0; part < STEP_PARTS; part++)
        if (await_gather(pass, part))
            assemble(pass, &pass->under_way[part]);
}

bool take_block_output(struct pass *pass, struct gathered *parts) {
    struct gather *gather = await_gather(pass, current_part(pass));
    if (!gather)
        return false;
    *parts = parts_of(pass, gather, 0).input;
    gather->staging = NULL;
    return true;
}

bool next_part(struct pass *pass) {
    int32_t parts = pass->overlaps ? STEP_PARTS : 1, part = pass->parts_begun;
    bool more = part < parts;
    struct slice rows = slice_of(pass->step->batch.rows, 1, more ? parts : 1, more ? part : 0);
    pass->first_row = rows.first;
    pass->rows = rows.count;
    pass->parts_begun = more ? part + 1 : 0;
    struct gather *arrived = more ? await_gather(pass, part) : NULL;
    if (arrived && !arrived->ends_block)
        assemble(pass, arrived);
    return more;
}

void project_output(struct pass *pass, const struct matrix *matrix, void *input) {
    while (next_part(pass)) {
        struct gather output = gather_block_output(pass);
        RUN(pass, gemm, {product_of(matrix, part_of(pass, input, matrix->k), output.mine[0])},
            .m = pass->rows);
        prefetch(pass, pass->next_weights);
        all_gather(pass, &output);
    }
}
