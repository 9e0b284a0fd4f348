/* A LayerNorm of rows, and then the exact GELU:
 *
 *     y = weight * (x - mean(x)) / sqrt(variance(x) + eps) + bias;  output = y * Phi(y) */
#ifndef KERNELS_VISION_GELU_NORM_H
#define KERNELS_VISION_GELU_NORM_H

#include "kernels/device/operation.h"

struct gelu_norm_args {
    const void *input;          /* [rows][width] */
    const float *weight, *bias; /* [width] */
    void *output;               /* [rows][width] */
    int32_t rows;
    int32_t width; /* a multiple of 16 */
    float eps;
};

PORTABLE float gelu(float x) {
    return 0.5F * x * (1 + erff(x * 0.7071067811865476F));
}

#endif
