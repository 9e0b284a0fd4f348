#include "coordinator/tuning/cost_model.h"

#include <sys/param.h>

static double kda_work(const struct model_shape *shape) {
    return (double)shape->kda_heads * KDA_DIM * 4 * (shape->hidden + KDA_DIM);
}

static double dsa_work(const struct model_shape *shape, int32_t length) {
    double hidden = shape->hidden, q_rank = shape->q_rank;
    double seen = MIN(length, shape->index_topk + POOL_TOKENS),
           pools = (double)length / POOL_TOKENS;
    double head =
        q_rank * QK_DIM + (QK_DIM + VALUE_DIM + 2 * seen) * LATENT_DIM + hidden * VALUE_DIM;
    double indexer = (q_rank + pools) * INDEX_HEADS * INDEX_DIM;
    return hidden * (q_rank + LATENT_DIM) + shape->dsa_heads * head + indexer;
}

static double mlp_work(const struct model_shape *shape, enum mlp_kind kind) {
    int32_t width = kind == MLP_DENSE
                        ? shape->dense_width
                        : shape->experts_per_token * shape->expert_width + shape->shared_width;
    return 3.0 * shape->hidden * width;
}

double row_work(const struct model_shape *shape, int32_t length) {
    double work = 0;
    for (int32_t layer = 0; layer < shape->layers; layer++) {
        work +=
            shape->attention[layer] == ATTENTION_KDA ? kda_work(shape) : dsa_work(shape, length);
        work += mlp_work(shape, shape->mlp[layer]);
    }
    return work;
}

struct row_costs step_row_costs(const struct model_shape *shape) {
    int32_t layers = 0;
    for (int32_t layer = 0; layer < shape->layers; layer++)
        layers += shape->attention[layer] == ATTENTION_DSA;
    double pools = row_work(shape, shape->index_topk) / (MAX(layers, 1) * INDEX_HEADS * INDEX_DIM);
    return (struct row_costs){(int32_t)MIN(pools + 1, INT32_MAX / 2),
                              shape->index_topk / POOL_TOKENS};
}

/* Projecting a row's index queries takes as many multiply-adds as scoring q_rank pools. */
struct row_costs index_row_costs(const struct model_shape *shape) {
    return (struct row_costs){shape->q_rank, shape->index_topk / POOL_TOKENS};
}

int64_t row_cost(struct row_costs costs, int32_t position) {
    int32_t pools = (position + 1) / POOL_TOKENS;
    return (int64_t)costs.fixed + (pools > costs.picked_pools ? pools : 0);
}
