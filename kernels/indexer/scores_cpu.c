#include "kernels/device/cpu_math.h"
#include "kernels/device/device.h"

static float score(const float *queries, const float *head_weights, const float *key) {
    float sum = 0;
    for (size_t head = 0; head < INDEX_HEADS; head++) {
        float match = dot(queries + head * INDEX_DIM, key, INDEX_DIM);
        sum += head_weights[head] * (match > 0 ? match : 0);
    }
    return sum * SCORE_SCALE;
}

void scores_cpu(struct device *device, const struct scores_args *args) {
    (void)device;
    for (size_t row = 0; row < (size_t)args->rows; row++) {
        int32_t slot = args->batch.places[args->first_row + row].slot;
        for (int32_t i = 0; i < args->ranges[row].count; i++) {
            size_t pool = paged_pool(&args->batch, slot, args->ranges[row].first + i);
            size_t at = row * args->stride + i;
            float value = args->scores[at] =
                score((const float *)args->queries + row * INDEX_HEADS * INDEX_DIM,
                      args->head_weights + row * INDEX_HEADS,
                      (const float *)args->index_key_cache + pool * INDEX_DIM);
            if (args->peaks &&
                (i % PEAK_POOLS == 0 || isnan(value) || value > args->peaks[at / PEAK_POOLS]))
                args->peaks[at / PEAK_POOLS] = value;
        }
    }
}
