#include "worker/parallel/collectives.h"

#include <sys/param.h>

static int32_t width_on(struct tensor tensor, int32_t rank) {
    return tensor.spread.bounds[rank + 1] - tensor.spread.bounds[rank];
}

static struct storage *storage_of(const struct pass *pass, struct tensor tensor) {
    return &pass->list->storages[tensor.data.storage];
}

static bool writes_to(const struct op_list *list, const struct op *op, struct tensor tensor) {
    const struct operand *operands = list->operands + op->first_operand;
    for (int32_t i = 0; i < op->operand_count; i++)
        if (operands[i].access & WRITES && operands[i].tensor.data.storage == tensor.data.storage)
            return true;
    return false;
}

/* A tensor travels in microbatches if the operation that writes it works by rows. Several may each
 * have written some of its columns, and they all take those microbatches. */
static int32_t microbatches_of(const struct pass *pass, struct tensor shard) {
    int32_t writer = storage_of(pass, shard)->writer;
    if (writer < 0 || !op_works_by_rows(&pass->list->ops[writer]))
        return 1;
    struct op *ops = pass->list->ops;
    for (int32_t i = writer; i >= 0 && ops[i].block == ops[writer].block; i--)
        if (op_works_by_rows(&ops[i]) && writes_to(pass->list, &ops[i], shard))
            ops[i].microbatches = pass->step->microbatches;
    return pass->step->microbatches;
}

/* Makes a storage whose memory is in a collective's buffer, with rank r's shard at `offset` plus r
 * times `stride_bytes` in each microbatch's part of it. */
static struct storage landing(int32_t buffer, size_t offset, size_t stride_bytes) {
    struct storage storage = {.writer = -1, .buffer = buffer};
    for (int32_t rank = 0; rank < MAX_RANKS; rank++)
        storage.shard_offsets[rank] = offset + rank * stride_bytes;
    return storage;
}

static void move_to_buffer(struct pass *pass, struct tensor shard, struct storage place) {
    struct storage *storage = storage_of(pass, shard);
    INVARIANT(shard.data.storage != NO_STORAGE && shard.data.offset == 0 && !storage->buffer);
    place.first_block = storage->first_block;
    *storage = place;
}

/* Gives some bytes of each microbatch's part of a buffer, to declare with ALL_ROWS. */
static struct tensor buffer_bytes(int32_t buffer, size_t offset, size_t bytes) {
    struct tensor tensor = tensor_at(NULL, DTYPE_BYTE, (int32_t)(bytes / 16), 16);
    tensor.data = (struct pointer){buffer, offset};
    return tensor;
}

/* Appends a collective, and gives its buffer: `slots` strides for each microbatch. */
static int32_t append_collective(struct pass *pass, enum op_kind kind, struct collective_args args,
                                 int32_t microbatches, int32_t slots) {
    struct op *op = op_list_append(
        pass->list,
        (struct op){.kind = kind, .args.collective = args, .microbatches = microbatches});
    size_t bytes = slots * args.stride_bytes;
    int32_t buffer = op_list_allocate(pass->list, bytes * microbatches, REGION_BLOCK).storage;
    struct storage *storage = &pass->list->storages[buffer];
    storage->buffer = buffer;
    storage->microbatches = microbatches;
    op_list_declare(pass->list, &op->args.collective.buffer, UPDATES | ALL_ROWS,
                    buffer_bytes(buffer, 0, bytes));
    return buffer;
}

/* Adds `rows` rows of each rank's shard of a tensor to the collective, after what it has. */
static void add_shards(const struct pass *pass, struct collective_args *args, struct tensor shard,
                       size_t rows) {
    size_t offset = args->stride_bytes;
    for (int32_t rank = 0; rank < pass->list->ranks; rank++) {
        args->shard_bytes[rank] = offset + rows * width_on(shard, rank) * dtype_bytes(shard.type);
        args->stride_bytes = MAX(args->stride_bytes, args->shard_bytes[rank]);
    }
}

/* Gathers tensors that are spread by columns, and leaves them SPREAD_GATHERED. */
static void gather_columns(struct pass *pass, struct tensor *shards, int32_t count) {
    int32_t microbatches = microbatches_of(pass, shards[0]), ranks = pass->list->ranks;
    struct collective_args args = {0};
    size_t offsets[2];
    for (int32_t i = 0; i < count; i++) {
        INVARIANT(shards[i].spread.kind == SPREAD_COLUMNS);
        INVARIANT(microbatches_of(pass, shards[i]) == microbatches);
        offsets[i] = args.stride_bytes;
        add_shards(pass, &args, shards[i],
                   microbatches > 1 ? shards[i].rows / pass_rows(pass) * pass->step->microbatch_rows
                                    : shards[i].rows);
    }
    int32_t buffer = append_collective(pass, OP_all_gather, args, microbatches, ranks);
    for (int32_t i = 0; i < count; i++) {
        move_to_buffer(pass, shards[i], landing(buffer, offsets[i], args.stride_bytes));
        shards[i].spread.kind = SPREAD_GATHERED;
        shards[i].spread.needs_digest = true;
        shards[i].columns = shards[i].spread.bounds[ranks];
    }
}

void declare_gathered(struct pass *pass, struct gathered *field, struct tensor tensor) {
    int32_t buffer = storage_of(pass, tensor)->buffer;
    if (buffer)
        op_list_last(pass->list)->microbatches = pass->list->storages[buffer].microbatches;
    if (tensor.spread.needs_digest) {
        field->number = ++pass->list->digested_tensors;
        field->digest = &pass->step->device.digests->gathered;
    }
    field->ranks = pass->list->ranks;
    if (tensor.spread.kind != SPREAD_GATHERED) {
        INVARIANT(tensor.spread.kind == SPREAD_WHOLE && tensor.stride == (size_t)tensor.columns);
        field->ranks = 1;
        tensor.spread.bounds[1] = tensor.columns;
    }
    for (int32_t rank = 0; rank < field->ranks; rank++) {
        tensor.stride = tensor.columns = width_on(tensor, rank);
        field->bounds[rank + 1] = tensor.spread.bounds[rank + 1] * dtype_bytes(tensor.type);
        op_list_declare(pass->list, &field->shards[rank], READS, tensor)->rank = rank;
    }
}

/* Digests a tensor that has just arrived. With `copies`, gives a copy with whole rows. */
static struct tensor take_in(struct pass *pass, struct tensor tensor, bool copies) {
    struct assemble_args *args = APPEND(pass, assemble, .rows = tensor.rows);
    if (pass->list->storages[storage_of(pass, tensor)->buffer].microbatches > 1)
        by_rows(pass, tensor, &args->rows, &args->input.first_row);
    declare_gathered(pass, &args->input, tensor);
    tensor.spread.needs_digest = false;
    if (!copies)
        return tensor;
    struct tensor whole = new_rows_like(pass, tensor, tensor.type, tensor.columns);
    op_list_declare(pass->list, &args->whole, WRITES, whole);
    return whole;
}

struct tensor assemble(struct pass *pass, struct tensor gathered) {
    return gathered.spread.kind == SPREAD_GATHERED ? take_in(pass, gathered, true) : gathered;
}

/* The owners' rows follow one another in each microbatch, so the buffer is the whole tensor. */
static struct tensor gather_from_owners(struct pass *pass, struct tensor own) {
    struct collective_args args = {.stride_bytes = dtype_bytes(own.type) * own.columns *
                                                   pass->step->owned->microbatch_rows};
    for (int32_t rank = 0; rank < pass->list->ranks; rank++)
        args.shard_bytes[rank] = args.stride_bytes;
    INVARIANT(own.spread.kind == SPREAD_WHOLE &&
              microbatches_of(pass, own) == pass->step->microbatches);
    int32_t buffer =
        append_collective(pass, OP_all_gather, args, pass->step->microbatches, pass->list->ranks);
    move_to_buffer(pass, own, landing(buffer, 0, args.stride_bytes));
    struct tensor whole = tensor_at(NULL, own.type, pass_rows(pass), own.columns);
    whole.data = op_list_allocate(pass->list, 0, REGION_BLOCK);
    move_to_buffer(pass, whole, landing(buffer, 0, 0));
    storage_of(pass, whole)->is_contiguous = true;
    whole.spread.needs_digest = true;
    return take_in(pass, whole, false);
}

/* Rows that are spread unevenly travel as the columns of one long row. */
static struct tensor gather_rows(struct pass *pass, struct tensor shard) {
    struct tensor long_row = shard;
    long_row.spread.kind = SPREAD_COLUMNS;
    for (int32_t rank = 1; rank <= pass->list->ranks; rank++)
        long_row.spread.bounds[rank] *= shard.columns;
    long_row.rows = 1;
    gather_columns(pass, &long_row, 1);
    struct tensor whole = assemble(pass, long_row);
    whole.rows = shard.spread.bounds[pass->list->ranks];
    whole.stride = whole.columns = shard.columns;
    return whole;
}

struct tensor all_gather(struct pass *pass, struct tensor shard) {
    if (shard.spread.by_owner)
        return gather_from_owners(pass, shard);
    if (shard.spread.kind == SPREAD_ROWS)
        return gather_rows(pass, shard);
    if (shard.spread.kind == SPREAD_COLUMNS)
        gather_columns(pass, &shard, 1);
    return shard;
}

void all_gather_pair(struct pass *pass, struct tensor *first, struct tensor *second) {
    struct tensor pair[] = {*first, *second};
    if (first->spread.kind == SPREAD_COLUMNS)
        gather_columns(pass, pair, 2);
    *first = pair[0];
    *second = pair[1];
}

/* No two ranks receive the same bytes, so each digests both ends of its links. */
static void digest_links(struct pass *pass, int32_t buffer, struct collective_args sizes) {
    struct step_digests *digests = pass->step->device.digests;
    int32_t me = pass->list->rank, ranks = pass->list->ranks;
    int32_t number = ++pass->list->digested_tensors;
    struct digest_args *args = APPEND(pass, digest, .first_row = 0);
    by_rows(pass, (struct tensor){0}, NULL, &args->first_row);
    struct digest_range *range = args->ranges;
    for (int32_t peer = 0; peer < ranks; peer++) {
        if (peer == me)
            continue;
        *range = (struct digest_range){NULL, sizes.shard_bytes[me], &digests->sent[peer], number};
        op_list_declare(pass->list, &range->memory, READS | ALL_ROWS,
                        buffer_bytes(buffer, peer * range->bytes, range->bytes));
        *++range =
            (struct digest_range){NULL, sizes.shard_bytes[peer], &digests->received[peer], number};
        op_list_declare(pass->list, &range->memory, READS | ALL_ROWS,
                        buffer_bytes(buffer, (ranks + peer) * sizes.stride_bytes, range->bytes));
        range++;
    }
}

/* The buffer is laid out as the transport's all_to_all() says. This rank's own columns of its own
 * rows stay where they were computed. */
static struct tensor all_to_all(struct pass *pass, struct tensor shard) {
    const struct step *owned = pass->step->owned;
    int32_t me = pass->list->rank, ranks = pass->list->ranks;
    struct collective_args args = {0};
    INVARIANT(shard.rows == pass_rows(pass) && microbatches_of(pass, shard) == owned->microbatches);
    add_shards(pass, &args, shard, owned->microbatch_rows);
    int32_t buffer = append_collective(pass, OP_all_to_all, args, owned->microbatches, 2 * ranks);
    move_to_buffer(pass, shard, landing(buffer, 0, 0));
    digest_links(pass, buffer, args);

    struct storage place = landing(buffer, ranks * args.stride_bytes, args.stride_bytes);
    place.shard_offsets[me] = me * args.shard_bytes[me];
    shard.data = op_list_allocate(pass->list, 0, REGION_BLOCK);
    move_to_buffer(pass, shard, place);
    shard.spread.kind = SPREAD_GATHERED;
    shard.spread.by_owner = true;
    shard.rows = owned->batch.rows;
    shard.columns = shard.spread.bounds[ranks];
    return shard;
}

struct tensor to_row_owners(struct pass *pass, struct tensor shard) {
    if (shard.spread.kind == SPREAD_WHOLE)
        return shard;
    if (pass->step->owned)
        return all_to_all(pass, shard);
    gather_columns(pass, &shard, 1);
    return shard;
}
