/* The clamped SwiGLU, for projections with biases, which a gated GEMM does not take:
 *
 *     output = silu(min(gate + gate_bias, limit)) * clamp(up + up_bias, -limit, limit) */
#ifndef KERNELS_VISION_SWIGLU_H
#define KERNELS_VISION_SWIGLU_H

#include "kernels/device/operation.h"

struct swiglu_args {
    const void *gate, *up;            /* [rows][width] */
    const float *gate_bias, *up_bias; /* [width], or NULL for zeros */
    void *output;                     /* [rows][width]; may be the gate */
    int32_t rows;
    int32_t width; /* a multiple of 8 */
    float limit;
};

#endif
