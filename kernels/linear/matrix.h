/* Weight matrices: as checkpoints store them, and as a device holds them. */
#ifndef KERNELS_LINEAR_MATRIX_H
#define KERNELS_LINEAR_MATRIX_H

#include <stdbool.h>

#include "kernels/operation.h"

enum matrix_format {
    FORMAT_BF16,
    FORMAT_F16, /* CUDA rounds F16 and F32 to bf16 */
    FORMAT_F32,
    FORMAT_FP8,   /* e4m3 times a float32 scale for each FP8_ROWS x FP8_INPUTS */
    FORMAT_NVFP4, /* e2m1, low nibble first, times an e4m3 scale for each NVFP4_INPUTS of a row */
};

enum { FP8_ROWS = 8, FP8_INPUTS = 128, NVFP4_INPUTS = 16 };

/* The CUDA decoder folds 2^120 into an FP8 scale. */
#define FP8_SCALE_LIMIT 128.0F

/* Consecutive rows of one matrix, row-major. */
struct matrix_rows {
    enum matrix_format format;
    int32_t rows, inputs;
    float global_scale; /* multiplies every weight; one value for a whole matrix */
    const void *values, *scales;
};

C_LINKAGE const char *format_name(enum matrix_format format);
C_LINKAGE size_t format_value_bytes(enum matrix_format format, int32_t rows, int32_t inputs);
C_LINKAGE size_t format_scale_bytes(enum matrix_format format, int32_t rows, int32_t inputs);

/* One row's weights, from and to host memory. */
C_LINKAGE void matrix_decode_row(const struct matrix_rows *source, int32_t row, float *weights);

/* `count` matrices of one format and shape, in a layout of the device's own. A gated matrix is a
 * gate and an up projection, each of `outputs` rows. */
struct matrix {
    enum matrix_format format;
    int32_t count, outputs;
    int32_t inputs; /* a multiple of 128 */
    bool gated;
    void *data; /* matrix_bytes() of zeroed memory, then filled by matrix_store */
};

C_LINKAGE size_t matrix_bytes_cpu(const struct matrix *matrix);
C_LINKAGE size_t matrix_bytes_cuda(const struct matrix *matrix);

enum matrix_half { HALF_GATE, HALF_UP };

/* The device must be idle before a stored matrix is used: kernels fetch weights early. */
struct matrix_store_args {
    const struct matrix *matrix; /* the struct is the host's */
    int32_t index;
    enum matrix_half half; /* HALF_GATE unless the matrix is gated */
    int32_t first_output;  /* a multiple of FP8_ROWS */
    struct matrix_rows source;
};

DECLARE_OPERATION(matrix_store);

#endif
