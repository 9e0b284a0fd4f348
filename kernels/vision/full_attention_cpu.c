#include "base/alloc.h"
#include "kernels/device/cpu_math.h"
#include "kernels/device/device.h"

void full_attention_cpu(struct device *device, const struct full_attention_args *args) {
    (void)device;
    static const float LN_2 = 0.6931471805599453F;
    size_t width = (size_t)args->heads * VISION_HEAD_DIM;
    float *weights = allocate(args->keys, sizeof *weights);
    for (size_t column = 0; column < width; column += VISION_HEAD_DIM) {
        const float *keys = (const float *)args->keys_values + column, *values = keys + width;
        for (int32_t row = 0; row < args->rows; row++) {
            const float *query = (const float *)args->queries + row * width + column;
            float *output = (float *)args->output + row * width + column;
            for (int32_t key = 0; key < args->keys; key++)
                weights[key] = LN_2 * dot(query, keys + 2 * width * key, VISION_HEAD_DIM);
            softmax(weights, args->keys);
            memset(output, 0, VISION_HEAD_DIM * sizeof *output);
            for (int32_t key = 0; key < args->keys; key++)
                add_scaled(output, weights[key], values + 2 * width * key, VISION_HEAD_DIM);
        }
    }
    free(weights);
}
