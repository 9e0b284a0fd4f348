#include "worker/runner/op_list.h"

#include "base/alloc.h"
#include "base/arena.h"

/* The arrays keep their memory from one step to the next. */
static void *with_room(void *items, int32_t count, int32_t *capacity, size_t item_bytes) {
    if (count < *capacity)
        return items;
    *capacity = 2 * count + 64;
    return reallocate(items, *capacity, item_bytes);
}

void op_list_clear(struct op_list *list, int32_t rank, int32_t ranks) {
    list->op_count = list->operand_count = list->storage_count = 0;
    list->block = list->results = list->digested_tensors = 0;
    list->rank = rank;
    list->ranks = ranks;
    op_list_allocate(list, 0, REGION_PASS); /* This one is NO_STORAGE. */
}

void op_list_free(struct op_list *list) {
    free(list->ops);
    free(list->operands);
    free(list->storages);
}

struct op *op_list_append(struct op_list *list, struct op op) {
    list->ops = with_room(list->ops, list->op_count, &list->op_capacity, sizeof op);
    op.block = list->block;
    op.first_operand = list->operand_count;
    list->ops[list->op_count++] = op;
    return op_list_last(list);
}

struct op *op_list_last(const struct op_list *list) {
    return list->op_count > 0 ? &list->ops[list->op_count - 1] : NULL;
}

/* Gives the storage that has the memory: a tensor that travels has its collective's buffer. */
static struct storage *holder_of(const struct op_list *list, struct tensor tensor) {
    struct storage *storage = &list->storages[tensor.data.storage];
    return storage->buffer ? &list->storages[storage->buffer] : storage;
}

struct operand *op_list_declare(struct op_list *list, const void *field, unsigned access,
                                struct tensor tensor) {
    struct op *op = op_list_last(list);
    const struct storage *holder = holder_of(list, tensor);
    size_t offset = (const char *)field - (const char *)&op->args;
    INVARIANT(offset < sizeof op->args);
    INVARIANT(holder->region == REGION_PASS || holder->last_block == list->block);
    if (access & WRITES && tensor.data.storage != NO_STORAGE)
        list->storages[tensor.data.storage].writer = list->op_count - 1;
    list->operands = with_room(list->operands, list->operand_count, &list->operand_capacity,
                               sizeof *list->operands);
    list->operands[list->operand_count] =
        (struct operand){.tensor = tensor, .access = access, .rank = list->rank, .field = offset};
    op->operand_count++;
    return &list->operands[list->operand_count++];
}

struct pointer op_list_allocate(struct op_list *list, size_t bytes, enum scratch_region region) {
    list->storages = with_room(list->storages, list->storage_count, &list->storage_capacity,
                               sizeof *list->storages);
    list->storages[list->storage_count] =
        (struct storage){bytes, region, list->block, list->block, .writer = -1};
    return (struct pointer){list->storage_count++, 0};
}

void op_list_end_block(struct op_list *list, struct tensor result) {
    struct storage *kept = holder_of(list, result);
    INVARIANT(kept->last_block == list->block);
    if (kept->region == REGION_BLOCK)
        kept->region = REGION_RESULT + list->results++ % 2;
    kept->last_block = ++list->block;
}

static size_t region_offset(const struct scratch *scratch, int region) {
    size_t bytes = 0;
    for (int before = 0; before < region; before++)
        bytes += scratch->region_bytes[before];
    return bytes;
}

size_t scratch_bytes(const struct scratch *scratch) {
    return region_offset(scratch, SCRATCH_REGIONS);
}

static void place_storages(struct op_list *list, struct scratch *scratch) {
    struct arena arenas[SCRATCH_REGIONS] = {0};
    for (int region = 0; scratch->memory && region < SCRATCH_REGIONS; region++)
        arenas[region].base = scratch->memory + region_offset(scratch, region);
    for (int32_t i = NO_STORAGE + 1; i < list->storage_count; i++) {
        struct storage *storage = &list->storages[i];
        for (int region = REGION_RESULT; region < SCRATCH_REGIONS; region++)
            if (storage->first_block != storage[-1].first_block)
                arenas[region].used = 0;
        struct arena *arena = &arenas[storage->region];
        storage->memory = arena_take(arena, 1, storage->bytes);
        if (storage->buffer && storage->bytes > scratch->collective_bytes)
            scratch->collective_bytes = storage->bytes;
        if (arena->used > scratch->region_bytes[storage->region]) {
            INVARIANT(!scratch->memory);
            scratch->region_bytes[storage->region] = arena->used;
        }
    }
}

/* Gives a microbatch's range of `total` rows, of which each of the operation's rows has as many. */
static struct slice microbatch_of(const struct op *op, int32_t microbatch, int32_t total) {
    if (op->microbatches == 1 || total == 0)
        return (struct slice){0, total};
    INVARIANT(op_works_by_rows(op) && total % op->rows == 0);
    int32_t first = min_i32(microbatch * op->microbatch_rows, op->rows), each = total / op->rows;
    return (struct slice){first * each, min_i32(op->microbatch_rows, op->rows - first) * each};
}

static struct extent extent_of(const struct op_list *list, const struct op *op,
                               const struct operand *operand, int32_t microbatch) {
    struct tensor tensor = operand->tensor;
    const struct storage *storage = &list->storages[tensor.data.storage];
    const struct storage *holder = holder_of(list, tensor);
    struct slice rows = operand->access & ALL_ROWS ? (struct slice){0, tensor.rows}
                                                   : microbatch_of(op, microbatch, tensor.rows);
    size_t element_bytes = dtype_bytes(tensor.type), row_bytes = tensor.stride * element_bytes;
    size_t offset = rows.first * row_bytes;
    if (storage->buffer && !storage->is_contiguous) {
        INVARIANT(op->microbatches == holder->microbatches);
        offset =
            holder->bytes / op->microbatches * microbatch + storage->shard_offsets[operand->rank];
    }
    char *start = (char *)((uintptr_t)holder->memory + tensor.data.offset + offset);
    size_t bytes = rows.count ? (rows.count - 1) * row_bytes + tensor.columns * element_bytes : 0;
    return (struct extent){start, bytes ? start + bytes : start};
}

void op_list_place(struct op_list *list, struct scratch *scratch) {
    place_storages(list, scratch);
    for (const struct op *op = list->ops; scratch->memory && op < list->ops + list->op_count; op++)
        for (int32_t i = op->first_operand; i < op->first_operand + op->operand_count; i++)
            for (int32_t microbatch = 0; microbatch < op->microbatches; microbatch++)
                list->operands[i].extents[microbatch] =
                    extent_of(list, op, &list->operands[i], microbatch);
}

union op_args op_list_bind(const struct op_list *list, const struct op *op, int32_t microbatch) {
    union op_args args = op->args;
    char *fields = (char *)&args;
    for (int32_t i = op->first_operand; i < op->first_operand + op->operand_count; i++)
        memcpy(fields + list->operands[i].field, &list->operands[i].extents[microbatch].start,
               sizeof(void *));
    for (const struct row_fields *own = op->row_fields; own < op->row_fields + 2; own++) {
        int32_t *count = (int32_t *)(fields + own->count);
        if (own->first)
            *(int32_t *)(fields + own->first) =
                microbatch_of(op, microbatch, own->count ? *count : op->rows).first;
        if (own->count)
            *count = microbatch_of(op, microbatch, *count).count;
    }
    return args;
}
