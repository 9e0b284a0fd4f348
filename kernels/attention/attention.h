/* This is sparse MLA in its absorbed form. A row attends to the KV cache's latents of its picked
 * pools, and then of its unfinished pool. The latent is both key and value: the heads' key
 * matrices are folded into the queries beforehand, and their value matrices are applied
 * afterwards. Scores are divided by sqrt(QK_DIM). */
#ifndef KERNELS_ATTENTION_ATTENTION_H
#define KERNELS_ATTENTION_ATTENTION_H

#include "kernels/attention/latents.h"
#include "kernels/device/batch.h"
#include "kernels/device/operation.h"

#define ATTENTION_SCALE 0.0625F

enum { ATTENTION_WORKSPACE_BYTES = 3 << 20 };

struct attention_args {
    struct batch batch;
    void *queries; /* [rows][heads][LATENT_DIM], replaced by the results */
    /* [rows][k], as `select` writes them, with k at most MAX_PICKS. A row with at most k pools
     * sees them all, and its picks are not read. */
    const int32_t *picks;
    const void *latent_cache; /* [pages][PAGE_TOKENS] latents */
    void *workspace;          /* NULL, or ATTENTION_WORKSPACE_BYTES, which speeds a few rows up */
    int32_t heads, k;
    enum latent_format latent_format;
};

PORTABLE int32_t seen_tokens(int32_t position, int32_t k) {
    return min_i32(finished_pools(position), k) * POOL_TOKENS + (position + 1) % POOL_TOKENS;
}

/* Returns the pool that holds the row's seen tokens from number POOL_TOKENS * `index` on. */
PORTABLE int32_t seen_pool(const struct attention_args *args, size_t row, int32_t position,
                           int32_t index) {
    int32_t finished = finished_pools(position);
    if (finished <= args->k)
        return index;
    if (index == args->k)
        return finished;
    /* The read is volatile, since the second kernel of spread.cu makes it before its wait. */
    int32_t pick = ((const volatile int32_t *)args->picks)[row * args->k + index];
    /* Picks may have crossed a network. A damaged one shows in the digest, not as a stray read. */
    return min_i32(max_i32(pick, 0), finished - 1);
}

#endif
