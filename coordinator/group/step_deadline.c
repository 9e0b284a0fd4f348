#include "coordinator/group/step_deadline.h"

#include "coordinator/tuning/cost_model.h"

/* These are multiply-adds a second, for the whole group, since its ranks may share one device. The
 * first is about a thirtieth of one core's scalar rate, and the second of one GB10's. */
static const double SLOWEST_CPU = 5e7, SLOWEST_GPU = 1e12;

/* A cache operation between ranks moves this many values a second over a slow Ethernet. */
static const double SLOWEST_LINK = 2e6;

static double values_sent(const struct model_shape *shape, enum cache_op_kind kind) {
    double state = 0, page = 0;
    for (int32_t layer = 0; layer < shape->layers; layer++) {
        if (shape->attention[layer] == ATTENTION_KDA)
            state += 3.0 * shape->kda_heads * KDA_DIM * KDA_DIM; /* with its tail buffers */
        else
            page += PAGE_TOKENS * LATENT_DIM + PAGE_POOLS * INDEX_DIM;
    }
    if (kind == CACHE_SEND_PAGE)
        return page;
    return kind == CACHE_GATHER || kind == CACHE_SEND_POINT ? state : 0;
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
    double seconds = work / (device == DEVICE_CUDA ? SLOWEST_GPU : SLOWEST_CPU);
    for (int32_t i = 0; i < plan->cache_op_count; i++)
        seconds += values_sent(shape, plan->cache_ops[i].kind) / SLOWEST_LINK;
    return (int64_t)(1000 * seconds);
}
