/* The indexer scores a pool for a row as the sum over the index heads of head weight *
 * relu(query . index key), times SCORE_SCALE. CUDA rounds each relu to float16, and there a NaN
 * spreads to nearby rows of its sequence. */
#ifndef KERNELS_INDEXER_SCORES_H
#define KERNELS_INDEXER_SCORES_H

#include "kernels/device/batch.h"
#include "kernels/device/operation.h"

#define SCORE_SCALE 0.015625F /* 1 / sqrt(INDEX_HEADS * INDEX_DIM) */

enum { PEAK_POOLS = 16 };

/* A call covers rows [first_row, first_row + rows) of the batch, and the arrays below begin
 * there. */
struct scores_args {
    struct batch batch;
    int32_t first_row, rows;
    const void *queries;       /* [rows][INDEX_HEADS][INDEX_DIM] */
    const float *head_weights; /* [rows][INDEX_HEADS] */
    /* [rows]. Within a span, `first` is one multiple of PAGE_POOLS and `count` does not fall. */
    const struct pool_range *ranges;
    const void *index_key_cache; /* [pages][PAGE_POOLS][INDEX_DIM] */
    float *scores; /* [rows][stride], from the range's first pool; past it, anything */
    /* NULL, or [rows][stride / PEAK_POOLS]. Each run of pools that begins in the range gets a
     * peak, which is NaN or no less than any of their scores. The peak is NaN if one of those
     * scores is. */
    float *peaks;
    int32_t stride; /* a multiple of PAGE_POOLS, and at least every count */
};

#endif
