/* The list of operations that a pass makes. Each has its kernel's arguments, and declares what it
 * reads and writes. The list says what is computed, and would give the right answer if it were run
 * from first to last; schedule.h derives when each operation runs.
 *
 * An operation learns a tensor's address only by declaring it: op_list_bind() writes the addresses
 * into the arguments. Weights, arrays that only the host writes, and results that only the host
 * reads, such as the digest, need no declaration. */
#ifndef WORKER_RUNNER_OP_LIST_H
#define WORKER_RUNNER_OP_LIST_H

#include "kernels/device/device.h"
#include "worker/parallel/tensor.h"
#include "worker/runner/step.h"

/* These are the arguments of the transport's all_gather() and all_to_all(). */
struct collective_args {
    void *buffer;
    size_t stride_bytes, shard_bytes[MAX_RANKS];
};

#define OP_KIND(name) OP_##name,
#define OP_ARGS(name) struct name##_args name;

enum op_kind { DEVICE_OPERATIONS(OP_KIND) OP_all_gather, OP_all_to_all };

union op_args {
    DEVICE_OPERATIONS(OP_ARGS)
    struct collective_args collective;
};

enum access {
    READS = 1,
    WRITES = 2,
    UPDATES = READS | WRITES,
    EARLY = 4,    /* The kernel uses it before it waits for the kernels ahead of it. */
    ALL_ROWS = 8, /* Each microbatch touches every row of it, and not just its own. */
};

struct extent {
    char *start, *end;
};

struct operand {
    struct tensor tensor;
    unsigned access;
    int32_t rank; /* In a collective's buffer, this rank's shard is meant. */
    size_t field; /* The offset of its pointer in the arguments. */
    struct extent extents[MAX_MICROBATCHES]; /* op_list_place() sets these. */
};

/* The offsets of two arguments that tell a kernel which rows it covers; 0 stands for none. */
struct row_fields {
    size_t count, first;
};

struct op {
    enum op_kind kind;
    union op_args args;
    int32_t block, first_operand, operand_count;
    /* It runs once for each of `microbatches` ranges of `rows`. All but the last are full. */
    int32_t rows, microbatch_rows, microbatches;
    struct row_fields row_fields[2];
};

static inline bool op_works_by_rows(const struct op *op) {
    return op->microbatch_rows > 0;
}

static inline bool op_is_collective(const struct op *op) {
    return op->kind == OP_all_gather || op->kind == OP_all_to_all;
}

/* Scratch has four regions. The size of each can only grow with the step, so the plan that is made
 * from the largest steps holds for all. */
enum scratch_region {
    REGION_PASS,   /* lasts for the whole pass */
    REGION_RESULT, /* The results of successive blocks take turns in this region and the next. */
    REGION_BLOCK = REGION_RESULT + 2, /* is reused by every block */
    SCRATCH_REGIONS,
};

struct scratch {
    char *memory; /* NULL while it is being planned */
    size_t region_bytes[SCRATCH_REGIONS];
    size_t collective_bytes; /* No collective has a larger buffer. */
};

/* The memory behind a tensor and its views. */
struct storage {
    size_t bytes;
    enum scratch_region region;
    int32_t first_block, last_block;
    int32_t writer; /* the last operation that writes it, or -1 */
    /* A tensor that travels lives in its collective's buffer, which is another storage, with an
     * equal part for each of its `microbatches`. Each rank's shard is at an offset in each part. */
    int32_t buffer, microbatches;
    size_t shard_offsets[MAX_RANKS];
    bool is_contiguous; /* Its microbatches adjoin, so that it can be read as any other tensor. */
    char *memory;
};

/* Start it zeroed. */
struct op_list {
    struct op *ops;
    struct operand *operands;
    struct storage *storages;
    int32_t op_count, operand_count, storage_count;
    int32_t op_capacity, operand_capacity, storage_capacity;
    int32_t rank, ranks;
    int32_t block, results, digested_tensors; /* These count what has been appended so far. */
};

void op_list_clear(struct op_list *list, int32_t rank, int32_t ranks);
void op_list_free(struct op_list *list);

/* Appends an operation. The calls that follow describe it, and point into its `args`. */
struct op *op_list_append(struct op_list *list, struct op op);

/* Gives NULL if the list is empty. */
struct op *op_list_last(const struct op_list *list);

/* Declares an operand of the last operation, whose address goes into the pointer `field`. */
struct operand *op_list_declare(struct op_list *list, const void *field, unsigned access,
                                struct tensor tensor);

struct pointer op_list_allocate(struct op_list *list, size_t bytes, enum scratch_region region);

/* Frees all that is in REGION_BLOCK, except the storage of `result`. */
void op_list_end_block(struct op_list *list, struct tensor result);

/* Gives the storages their memory, and the operands their extents. While the scratch is being
 * planned, this grows its regions to fit instead. */
void op_list_place(struct op_list *list, struct scratch *scratch);

/* Gives the arguments of one microbatch of an operation in a placed list. */
union op_args op_list_bind(const struct op_list *list, const struct op *op, int32_t microbatch);

size_t scratch_bytes(const struct scratch *scratch);

#endif
