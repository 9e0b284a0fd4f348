/* The sizes of the layout in packed.cuh, for host code too. */
#ifndef KERNELS_GEMM_PANELS_H
#define KERNELS_GEMM_PANELS_H

#include "kernels/gemm/matrix.h"

enum { PANEL_OUTPUTS = 64, BF16_BLOCK_INPUTS = 32, CODED_BLOCK_INPUTS = 64 };

/* Codes, then scales. No two are equal, so a size names its packing. */
enum {
    BF16_BLOCK_BYTES = 4096,
    FP8_BLOCK_BYTES = 4096 + 32,
    MXFP8_BLOCK_BYTES = 4096 + 128,
    NVFP4_BLOCK_BYTES = 2048 + 256,
};

/* 0 for EXL3, which has no panels. */
static inline int32_t block_bytes(enum matrix_format format) {
    switch (format) {
    case FORMAT_FP8:
        return FP8_BLOCK_BYTES;
    case FORMAT_MXFP8:
        return MXFP8_BLOCK_BYTES;
    case FORMAT_NVFP4:
        return NVFP4_BLOCK_BYTES;
    case FORMAT_EXL3:
        return 0;
    default:
        return BF16_BLOCK_BYTES;
    }
}

static inline int32_t matrix_panels(const struct matrix *matrix) {
    return ceil_div(matrix->n * matrix_halves(matrix), PANEL_OUTPUTS);
}

/* Of one of the `count` matrices. */
static inline size_t packed_bytes(const struct matrix *matrix) {
    size_t bytes = block_bytes(matrix->format);
    int32_t inputs = bytes == BF16_BLOCK_BYTES ? BF16_BLOCK_INPUTS : CODED_BLOCK_INPUTS;
    return bytes * matrix_panels(matrix) * (matrix->k / inputs);
}

#endif
