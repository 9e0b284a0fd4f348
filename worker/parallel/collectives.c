#include "worker/parallel/collectives.h"

#include <sys/param.h>

/* A gather joins columns, so rows that are spread travel as the columns of one long row. */
static struct tensor as_columns(struct tensor shard, int32_t ranks) {
    INVARIANT(shard.spread.kind == SPREAD_COLUMNS || shard.spread.kind == SPREAD_ROWS);
    if (shard.spread.kind == SPREAD_COLUMNS)
        return shard;
    for (int32_t rank = 1; rank <= ranks; rank++)
        shard.spread.bounds[rank] *= shard.columns;
    shard.rows = 1;
    return shard;
}

static int32_t width_on(struct tensor tensor, int32_t rank) {
    return tensor.spread.bounds[rank + 1] - tensor.spread.bounds[rank];
}

/* A tensor is gathered in microbatches if it is written in them. */
static int32_t microbatches_of(const struct op_list *list, struct tensor tensor) {
    int32_t writer = list->storages[tensor.data.storage].writer;
    return writer < 0 ? 1 : list->ops[writer].microbatches;
}

/* Moves the shards into a new buffer, gathers that, and leaves them SPREAD_GATHERED. */
static void gather(struct pass *pass, struct tensor *shards, int32_t count) {
    struct op_list *list = pass->list;
    int32_t microbatches = microbatches_of(list, shards[0]);
    struct all_gather_args *args = APPEND(pass, all_gather, 0);
    op_list_last(list)->microbatches = microbatches;
    struct pointer buffer = op_list_allocate(list, 0, REGION_BLOCK);
    for (struct tensor *shard = shards; shard < shards + count; shard++) {
        INVARIANT(shard->data.storage != NO_STORAGE && shard->data.offset == 0);
        INVARIANT(microbatches_of(list, *shard) == microbatches);
        *shard = as_columns(*shard, list->ranks);
        struct storage *storage = &list->storages[shard->data.storage];
        storage->bytes = 0;
        storage->buffer = buffer.storage;
        storage->slot_offset = args->stride_bytes;
        size_t rows = shard->rows;
        if (microbatches > 1)
            rows = rows / pass_rows(pass) * ceil_div(pass_rows(pass), microbatches);
        for (int32_t rank = 0; rank < list->ranks; rank++) {
            args->shard_bytes[rank] =
                storage->slot_offset + rows * width_on(*shard, rank) * dtype_bytes(shard->type);
            args->stride_bytes = MAX(args->stride_bytes, args->shard_bytes[rank]);
        }
        shard->spread.kind = SPREAD_GATHERED;
        shard->columns = shard->spread.bounds[list->ranks];
    }
    struct storage *storage = &list->storages[buffer.storage];
    storage->buffer = buffer.storage;
    storage->slot_bytes = args->stride_bytes;
    storage->bytes = storage->slot_bytes * list->ranks * microbatches;
    /* As an operand, the buffer is a microbatch's slots: 16 bytes a row, from rank 0 on. */
    struct tensor slots =
        tensor_at(NULL, DTYPE_BYTE, (int32_t)(args->stride_bytes / 16 * list->ranks), 16);
    slots.data = buffer;
    op_list_declare(list, &args->buffer, UPDATES | ALL_ROWS, slots)->rank = 0;
}

void declare_gathered(struct pass *pass, struct gathered *field, struct tensor tensor) {
    field->ranks = 1;
    if (tensor.spread.kind == SPREAD_GATHERED) {
        INVARIANT(microbatches_of(pass->list, tensor) == op_list_last(pass->list)->microbatches);
        field->ranks = pass->list->ranks;
        field->number = ++pass->list->gathered_tensors;
        field->digest = pass->step->device.digest;
    } else {
        INVARIANT(tensor.spread.kind == SPREAD_WHOLE && tensor.stride == (size_t)tensor.columns);
        tensor.spread.bounds[0] = 0;
        tensor.spread.bounds[1] = tensor.columns;
    }
    for (int32_t rank = 0; rank < field->ranks; rank++) {
        tensor.stride = tensor.columns = width_on(tensor, rank);
        field->bounds[rank + 1] = tensor.spread.bounds[rank + 1] * dtype_bytes(tensor.type);
        op_list_declare(pass->list, &field->shards[rank], READS, tensor)->rank = rank;
    }
}

/* Replaces each gathered tensor by a copy with whole rows. */
static void assemble_all(struct pass *pass, struct tensor *tensors, int32_t count) {
    struct assemble_args *args = APPEND(pass, assemble, .outputs[0].rows = 0);
    for (int32_t i = 0; i < count; i++) {
        struct assemble_output *output = &args->outputs[i];
        output->rows = tensors[i].rows;
        if (microbatches_of(pass->list, tensors[i]) > 1)
            by_rows(pass, &output->rows, &output->input.first_row);
        declare_gathered(pass, &output->input, tensors[i]);
        tensors[i] = new_tensor(pass, tensors[i].type, tensors[i].rows, tensors[i].columns);
        op_list_declare(pass->list, &output->whole, WRITES, tensors[i]);
    }
}

struct tensor assemble(struct pass *pass, struct tensor gathered) {
    if (gathered.spread.kind == SPREAD_GATHERED)
        assemble_all(pass, &gathered, 1);
    return gathered;
}

struct tensor to_row_owners(struct pass *pass, struct tensor shard) {
    if (pass->list->ranks == 1)
        shard.spread.kind = SPREAD_WHOLE;
    else
        gather(pass, &shard, 1);
    return shard;
}

struct tensor all_gather(struct pass *pass, struct tensor shard) {
    struct tensor whole = assemble(pass, to_row_owners(pass, shard));
    if (shard.spread.kind == SPREAD_ROWS) {
        whole.rows = shard.spread.bounds[pass->list->ranks];
        whole.stride = whole.columns = shard.columns;
    }
    return whole;
}

void all_gather_pair(struct pass *pass, struct tensor *first, struct tensor *second) {
    struct tensor pair[] = {*first, *second};
    if (pass->list->ranks > 1) {
        gather(pass, pair, 2);
        assemble_all(pass, pair, 2);
    }
    pair[0].spread.kind = pair[1].spread.kind = SPREAD_WHOLE;
    *first = pair[0];
    *second = pair[1];
}
