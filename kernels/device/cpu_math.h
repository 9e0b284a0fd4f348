/* The CPU forms share this vector arithmetic. Lengths are multiples of 16. */
#ifndef KERNELS_DEVICE_CPU_MATH_H
#define KERNELS_DEVICE_CPU_MATH_H

#include <math.h>
#include <stdint.h>

static inline float sigmoid(float x) {
    return 1 / (1 + expf(-x));
}

static inline float silu(float x) {
    return x * sigmoid(x);
}

/* The sum has sixteen interleaved chains, which the compiler can vectorise without reordering. */
static inline float dot(const float *a, const float *b, int32_t length) {
    enum { LANES = 16 };
    float sums[LANES] = {0};
    for (int32_t i = 0; i < length; i += LANES)
#pragma GCC unroll 16
        for (int32_t lane = 0; lane < LANES; lane++)
            sums[lane] += a[i + lane] * b[i + lane];
    for (int32_t lane = 0; lane < 4; lane++)
        sums[lane] = (sums[lane] + sums[lane + 4]) + (sums[lane + 8] + sums[lane + 12]);
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

static inline void add_scaled(float *restrict sum, float scale, const float *restrict x,
                              int32_t length) {
    for (int32_t i = 0; i < (length & ~15); i++)
        sum[i] += scale * x[i];
}

static inline float inverse_rms(const float *x, int32_t length, float eps) {
    return 1 / sqrtf(dot(x, x, length) / (float)length + eps);
}

/* `out` may be `x`. */
static inline void rms_norm(float *out, const float *x, const float *weight, int32_t length,
                            float eps) {
    float scale = inverse_rms(x, length, eps);
    for (int32_t i = 0; i < length; i++)
        out[i] = weight[i] * (x[i] * scale);
}

/* This works in place, and on any length. */
static inline void softmax(float *x, int32_t length) {
    float top = -INFINITY, sum = 0;
    for (int32_t i = 0; i < length; i++)
        top = fmaxf(top, x[i]);
    for (int32_t i = 0; i < length; i++) {
        x[i] = expf(x[i] - top);
        sum += x[i];
    }
    for (int32_t i = 0; i < length; i++)
        x[i] /= sum;
}

#endif
