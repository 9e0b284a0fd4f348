/* A tensor is a value that describes a matrix of rows on this rank: where it is, its type and
 * shape, and how the ranks divide it. Taking a view of one moves no data. Changing its spread does,
 * and is a collective: see collectives.h. */
#ifndef WORKER_PARALLEL_TENSOR_H
#define WORKER_PARALLEL_TENSOR_H

#include "kernels/rowwise/quantise.h"
#include "worker/parallel/sharding.h"

enum { NO_STORAGE };

/* A pointer to device memory. Scratch is given its memory only once the whole pass is known, so a
 * pointer into it is an offset into one of the operation list's storages. With NO_STORAGE, the
 * offset is the address itself. */
struct pointer {
    int32_t storage;
    uintptr_t offset;
};

enum spread_kind {
    SPREAD_WHOLE,    /* Every rank has all of it. */
    SPREAD_COLUMNS,  /* Each rank has some columns of every row. */
    SPREAD_ROWS,     /* Each rank has one range of the rows. */
    SPREAD_GATHERED, /* Every rank has all the ranks' shards, as they landed. */
};

struct spread {
    enum spread_kind kind;
    int32_t bounds[MAX_RANKS + 1]; /* Rank r has columns or rows [bounds[r], bounds[r + 1]). */
    /* In a sequence-parallel step, the tensor has only the rows that this rank owns. `kind` then
     * describes their columns. */
    bool by_owner;
    bool needs_digest; /* It has just arrived, and what reads it first must digest it. */
};

struct tensor {
    struct pointer data;
    enum dtype type;
    /* A quantised tensor's columns are the bytes of its runs. */
    int32_t rows, columns; /* These count this rank's shard, if the tensor is spread. */
    size_t stride;         /* in elements */
    struct spread spread;
};

/* These convert between a count of values, and the columns that hold them in a type. */
static inline int32_t columns_for(enum dtype type, int32_t values) {
    INVARIANT(!dtype_has_runs(type) || values % RUN_VALUES == 0);
    return dtype_has_runs(type) ? values / RUN_VALUES * RUN_BYTES : values;
}

static inline int32_t values_in(enum dtype type, int32_t columns) {
    return dtype_has_runs(type) ? columns / RUN_BYTES * RUN_VALUES : columns;
}

/* Describes memory that is not scratch, such as a cache or one of the step's arrays. */
static inline struct tensor tensor_at(const void *memory, enum dtype type, int32_t rows,
                                      int32_t columns) {
    return (struct tensor){.data.offset = (uintptr_t)memory,
                           .type = type,
                           .rows = rows,
                           .columns = columns,
                           .stride = columns};
}

static inline struct tensor row_range(struct tensor tensor, int32_t first, int32_t count) {
    INVARIANT(first >= 0 && first + count <= tensor.rows);
    tensor.data.offset += first * tensor.stride * dtype_bytes(tensor.type);
    tensor.rows = count;
    return tensor;
}

static inline struct tensor column_range(struct tensor tensor, int32_t first, int32_t count) {
    INVARIANT(first >= 0 && first + count <= tensor.columns);
    tensor.data.offset += first * dtype_bytes(tensor.type);
    tensor.columns = count;
    return tensor;
}

/* A shard with no granule stands for a whole tensor. */
static inline struct spread by_columns(enum dtype type, struct shard shard, int32_t ranks) {
    struct spread spread = {.kind = shard.granule && ranks > 1 ? SPREAD_COLUMNS : SPREAD_WHOLE};
    for (int32_t rank = 0; shard.granule && rank < ranks; rank++)
        spread.bounds[rank + 1] =
            spread.bounds[rank] +
            columns_for(type, slice_of(shard.total, shard.granule, ranks, rank).count);
    return spread;
}

#endif
