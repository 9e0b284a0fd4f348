/* Host code needs these sizes of the layout in packed.cuh too. */
#ifndef KERNELS_GEMM_PANELS_H
#define KERNELS_GEMM_PANELS_H

#include "kernels/gemm/matrix.h"

enum { PANEL_N = 64, BF16_BLOCK_K = 32, CODED_BLOCK_K = 64 };

/* A block holds codes and then scales. No two sizes are equal, so a size names its packing. */
enum {
    BF16_BLOCK_BYTES = 4096,
    FP8_BLOCK_BYTES = 4096 + 32,
    MXFP8_BLOCK_BYTES = 4096 + 128,
    NVFP4_BLOCK_BYTES = 2048 + 256,
};

/* Returns 0 for EXL3, which has no panels. */
C_LINKAGE int32_t block_bytes(enum matrix_format format);

static inline int32_t matrix_panels(const struct matrix *matrix) {
    return ceil_div(matrix->n * matrix_halves(matrix), PANEL_N);
}

static inline size_t panel_bytes(const struct matrix *matrix) {
    size_t bytes = block_bytes(matrix->format);
    return bytes * (matrix->k / (bytes == BF16_BLOCK_BYTES ? BF16_BLOCK_K : CODED_BLOCK_K));
}

/* Returns the size of one of the `count` matrices, or of the whole that a slice is cut from. */
static inline size_t packed_bytes(const struct matrix *matrix) {
    return panel_bytes(matrix) *
           ceil_div(matrix_stored_outputs(matrix) * matrix_halves(matrix), PANEL_N);
}

static inline const uint8_t *first_panel(const struct matrix *matrix) {
    return (const uint8_t *)matrix->data + matrix->outputs_before / PANEL_N * panel_bytes(matrix);
}

#endif
