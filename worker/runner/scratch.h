/* A step's working memory. The kinds of block never run together, so they share one region. */
#ifndef WORKER_RUNNER_SCRATCH_H
#define WORKER_RUNNER_SCRATCH_H

#include "base/arena.h"
#include "kernels/device/device.h"
#include "worker/parallel/sharding.h"

enum { LOGIT_ROWS = 64 }; /* that are gathered at once */

struct kda_scratch {
    void *inputs, *low_ranks, *output_gate, *head_outputs;
    float *betas;
};

struct dsa_scratch {
    void *low_queries, *latents, *pool_inputs, *queries, *attended, *head_outputs;
    void *index_queries, *attention_workspace;
    float *head_weights, *scores, *peaks;
    size_t score_capacity; /* floats: at least one row's */
    struct candidate *select_workspace;
    int32_t *picks;
};

struct moe_scratch {
    float *logits, *weights;
    int32_t *expert_ids, *order, *places, *sort_workspace;
    struct expert_tile *tiles;
    void *activations, *shared_activations, *expert_outputs;
};

struct scratch {
    void *streams, *block_input, *block_output;
    struct mhc_merge *merges;

    void *gather_staging;
    size_t gather_capacity; /* bytes */
    struct kda_scratch kda;
    struct dsa_scratch dsa;
    struct moe_scratch moe;
    void *dense_activations;
    float *logits, *adjusted_logits;
};

void scratch_lay_out(struct scratch *scratch, const struct sharding *sharding,
                     const struct device *device, struct arena *arena);

#endif
