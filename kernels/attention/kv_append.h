/* This normalises a DSA layer's low-rank projections and appends the step's rows to the KV
 * cache. Every row adds its MLA latent, and a row that completes a pool adds that pool's index
 * key:
 *
 *     key = sum over its tokens of softmax(gate + position bias) * layer_norm(key), per channel.
 *
 * A pool's tokens from earlier steps come from the slot's tail buffer. `q_rank` is a multiple of
 * 16. */
#ifndef KERNELS_ATTENTION_KV_APPEND_H
#define KERNELS_ATTENTION_KV_APPEND_H

#include "kernels/attention/latents.h"
#include "kernels/device/batch.h"
#include "kernels/device/operation.h"

#define INDEX_NORM_EPS 1e-6F

enum { POOL_INPUT_WIDTH = 2 * INDEX_DIM }; /* a token's key, then its gate */

struct kv_append_weights {
    float *query_norm;          /* [q_rank] */
    float *latent_norm;         /* [LATENT_DIM] */
    float *key_norm, *key_bias; /* [INDEX_DIM] */
    float *position_bias;       /* [POOL_TOKENS][INDEX_DIM] */
};

struct kv_append_args {
    struct batch batch;
    void *low_queries;       /* [query_rows][q_rank], normalised in place */
    const void *latents;     /* [rows][LATENT_DIM] */
    const void *pool_inputs; /* [rows][POOL_INPUT_WIDTH] */
    int32_t input_stride;    /* of both `latents` and `pool_inputs` */
    int32_t query_rows;      /* from 0 to the batch's rows; they need not be the batch's first */
    int32_t q_rank;
    struct kv_append_weights weights;
    float norm_eps;
    enum latent_format latent_format;
    void *latent_cache;    /* [pages][PAGE_TOKENS] latents */
    void *index_key_cache; /* [pages][PAGE_POOLS][INDEX_DIM] */
    void *slots;           /* slot s has pool_tail_bytes() at s * slot_stride_bytes */
    size_t slot_stride_bytes;
};

PORTABLE size_t pool_tail_bytes(int32_t element_bytes) {
    return (size_t)TAIL_ROWS * POOL_INPUT_WIDTH * element_bytes;
}

PORTABLE void *pool_tail_row(const struct kv_append_args *args, int32_t slot, int32_t position,
                             size_t element_bytes) {
    return (char *)args->slots + slot * args->slot_stride_bytes +
           position % TAIL_ROWS * element_bytes * POOL_INPUT_WIDTH;
}

/* Returns the step's row if `position` is in the span, and otherwise the tail buffer's. */
PORTABLE const void *pool_input_at(const struct kv_append_args *args, const struct span *span,
                                   int32_t position, size_t element_bytes) {
    if (position < span->position)
        return pool_tail_row(args, span->slot, position, element_bytes);
    size_t row = span->first_row + position - span->position;
    return (const char *)args->pool_inputs + row * args->input_stride * element_bytes;
}

#endif
