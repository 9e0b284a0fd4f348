#include "kernels/device/cpu_math.h"
#include "kernels/device/device.h"

struct rotation {
    float cosines[ROTARY_PAIRS], sines[ROTARY_PAIRS];
};

static void rotate_head(float *head, const struct rotation *rotation, float scale) {
    for (int32_t i = 0; i < ROTARY_PAIRS; i++) {
        float low = head[i], high = head[i + ROTARY_PAIRS];
        head[i] = (low * rotation->cosines[i] - high * rotation->sines[i]) * scale;
        head[i + ROTARY_PAIRS] = (high * rotation->cosines[i] + low * rotation->sines[i]) * scale;
    }
}

void rotary_cpu(struct device *device, const struct rotary_args *args) {
    (void)device;
    size_t width = args->width;
    for (int32_t row = 0; row < args->patches.count; row++) {
        const float *qkv = (const float *)args->qkv + 3 * width * row;
        float *queries = (float *)args->queries + width * row;
        float *keys = (float *)args->keys_values + 2 * width * row;
        for (size_t i = 0; i < 3 * width; i++)
            *(i < width ? &queries[i] : &keys[i - width]) = qkv[i] + args->weights.bias[i];
        struct rotation rotation;
        for (int32_t i = 0; i < ROTARY_PAIRS; i++) {
            float angle = rotary_angle(place_of_patch(args->patches, row), i);
            rotation.cosines[i] = cosf(angle);
            rotation.sines[i] = sinf(angle);
        }
        for (size_t at = 0; at < width; at += VISION_HEAD_DIM) {
            float *query = queries + at, *key = keys + at;
            rms_norm(query, query, args->weights.query_norm, VISION_HEAD_DIM, args->eps);
            rms_norm(key, key, args->weights.key_norm, VISION_HEAD_DIM, args->eps);
            rotate_head(query, &rotation, QUERY_SCALE);
            rotate_head(key, &rotation, 1);
        }
    }
}
