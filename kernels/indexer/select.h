/* `select` and `merge` are top-k choices among pools. Scores compare by order_key(), ties go to
 * the lower pool, the k best come out in pool order, and a row with fewer than k is padded with
 * NO_POOL. */
#ifndef KERNELS_INDEXER_SELECT_H
#define KERNELS_INDEXER_SELECT_H

#include "kernels/device/batch.h"
#include "kernels/rowwise/assemble.h"

enum {
    NO_POOL = -1,
    MAX_PICKS = MAX_INDEX_TOPK / POOL_TOKENS,
    MAX_CANDIDATES = 16384, /* a row, in a merge */
    WIDE_SELECT_ROWS = 64,  /* up to this many rows may each be spread over the GPU */
};

struct candidate {
    int32_t pool;
    float score; /* 0 for NO_POOL */
};

/* A choice goes to exactly one of these two arrays, which are [rows][k]. */
struct chosen {
    int32_t *picks;
    struct candidate *candidates;
};

PORTABLE void write_chosen(const struct chosen *chosen, size_t place, int32_t pool, float score) {
    struct candidate candidate = {pool, score};
    if (chosen->picks)
        chosen->picks[place] = pool;
    else
        chosen->candidates[place] = candidate;
}

#define SELECT_WORKSPACE_BYTES (sizeof(struct candidate) * WIDE_SELECT_ROWS * MAX_CANDIDATES)

struct select_args {
    const float *scores;             /* [rows][stride], from the range's first pool */
    const float *peaks;              /* NULL, or as `scores` writes them: they spare most reads */
    const struct pool_range *ranges; /* [rows]; no count exceeds the stride */
    struct chosen chosen;
    struct candidate *workspace; /* SELECT_WORKSPACE_BYTES */
    int32_t rows, stride;
    int32_t k; /* at most MAX_PICKS */
};

/* A merge chooses among the choices from consecutive ranges, which gives their union's choice. */
struct merge_args {
    /* A row has at most MAX_CANDIDATES, in pool order apart from NO_POOL. */
    struct gathered candidates;
    struct chosen chosen;
    int32_t rows, k;
};

static inline int32_t merge_count(const struct merge_args *args) {
    return (int32_t)(args->candidates.bounds[args->candidates.ranks] / sizeof(struct candidate));
}

#endif
