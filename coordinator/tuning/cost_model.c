#include "coordinator/tuning/cost_model.h"

#include <sys/param.h>

/* These are multiply-adds a second, for the whole group, since its ranks may share one device. The
 * first is about a thirtieth of one core's scalar rate, and the second of one GB10's. */
static const double SLOWEST_CPU = 5e7, SLOWEST_GPU = 1e12;

/* A cache operation between ranks moves this many values a second over a slow Ethernet. */
static const double SLOWEST_LINK = 2e6;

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

/* Returns the multiply-adds for the last row of a sequence of this length. */
static double row_work(const struct model_shape *shape, int32_t length) {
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

static double values_sent(const struct model_shape *shape, enum cache_op_kind kind) {
    double state = 0, page = 0;
    for (int32_t layer = 0; layer < shape->layers; layer++) {
        if (shape->attention[layer] == ATTENTION_KDA)
            state += 3.0 * shape->kda_heads * KDA_DIM * KDA_DIM; /* with its tail buffers */
        else
            page += PAGE_TOKENS * LATENT_DIM + PAGE_POOLS * INDEX_DIM;
    }
    if (kind == CACHE_SEND_PAGE || kind == CACHE_SHARE_PAGE)
        return page;
    return kind == CACHE_GATHER || kind == CACHE_SEND_POINT || kind == CACHE_SHARE_POINT ? state
                                                                                         : 0;
}

int64_t step_allowance_ms(const struct model_shape *shape, enum device_kind device,
                          const struct step_plan *plan) {
    double work = 0;
    for (int32_t i = 0; i < plan->segment_count; i++) {
        const struct segment *segment = &plan->segments[i];
        /* One row costs as much as several: it reads all the weights, and redoes its open chunk. */
        work += (segment->rows + DELTA_CHUNK) * row_work(shape, segment->position + segment->rows);
        work += (double)segment->output_rows * shape->vocabulary * shape->hidden;
    }
    const struct tower_work *tower = &plan->tower;
    for (int32_t piece = tower->first_piece; piece < tower->first_piece + tower->pieces; piece++)
        work += vision_piece_flops(&shape->vision, tower_tokens(tower), piece) / 2;
    double seconds = work / (device == DEVICE_CUDA ? SLOWEST_GPU : SLOWEST_CPU);
    for (int32_t i = 0; i < plan->cache_op_count; i++)
        seconds += values_sent(shape, plan->cache_ops[i].kind) / SLOWEST_LINK;
    return (int64_t)(1000 * seconds);
}
