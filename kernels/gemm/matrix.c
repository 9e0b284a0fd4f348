#include "kernels/gemm/matrix.h"

#include "base/status.h"
#include "kernels/gemm/exl3/exl3.h"
#include "kernels/gemm/panels.h"

static const struct {
    const char *name;
    int32_t bits, block_bytes;
} FORMATS[] = {
    [FORMAT_BF16] = {"BF16", 16, BF16_BLOCK_BYTES},
    [FORMAT_F16] = {"F16", 16, BF16_BLOCK_BYTES},
    [FORMAT_F32] = {"F32", 32, BF16_BLOCK_BYTES},
    [FORMAT_FP8] = {"FP8", 8, FP8_BLOCK_BYTES},
    [FORMAT_NVFP4] = {"NVFP4", 4, NVFP4_BLOCK_BYTES},
    [FORMAT_MXFP8] = {"MXFP8", 8, MXFP8_BLOCK_BYTES},
    [FORMAT_EXL3] = {"EXL3", EXL3_MAX_BITS, 0},
};

const char *format_name(enum matrix_format format) {
    return FORMATS[format].name;
}

int32_t block_bytes(enum matrix_format format) {
    return FORMATS[format].block_bytes;
}

int32_t format_row_granule(enum matrix_format format) {
    return format == FORMAT_EXL3 ? EXL3_RUN : FP8_ROWS;
}

size_t format_value_bytes(enum matrix_format format, int32_t rows, int32_t inputs) {
    return (size_t)rows * inputs * FORMATS[format].bits / 8;
}

size_t format_scale_bytes(enum matrix_format format, int32_t rows, int32_t inputs) {
    if (format == FORMAT_FP8)
        return (size_t)ceil_div(rows, FP8_ROWS) * (inputs / FP8_INPUTS) * sizeof(float);
    if (format == FORMAT_EXL3)
        return (size_t)(inputs + rows) * sizeof(uint16_t);
    if (format == FORMAT_MXFP8)
        return (size_t)rows * (inputs / MXFP8_INPUTS);
    return format == FORMAT_NVFP4 ? (size_t)rows * (inputs / NVFP4_INPUTS) : 0;
}

size_t matrix_value_bytes(const struct matrix_rows *rows) {
    if (rows->format == FORMAT_EXL3)
        return trellis_bytes(rows->bits, rows->rows, rows->inputs);
    return format_value_bytes(rows->format, rows->rows, rows->inputs);
}

int32_t matrix_slice_granule(enum matrix_format format) {
    return format == FORMAT_EXL3 ? EXL3_RUN : PANEL_N;
}

struct matrix matrix_slice(const struct matrix *whole, int32_t first, int32_t count) {
    INVARIANT(whole->count == 1 && !whole->gated);
    INVARIANT(first >= 0 && count >= 0 && first + count <= whole->n);
    INVARIANT(count == 0 || first % matrix_slice_granule(whole->format) == 0);
    INVARIANT(whole->format != FORMAT_EXL3 || count % EXL3_RUN == 0);
    struct matrix slice = *whole;
    slice.outputs_before += first;
    slice.n = count;
    slice.outputs_after += whole->n - first - count;
    return slice;
}

size_t matrix_bytes_cuda(const struct matrix *matrix) {
    if (matrix->format == FORMAT_EXL3)
        return exl3_layout_of(matrix).bytes;
    return (packed_bytes(matrix) + 2 * sizeof(float)) * matrix->count;
}

static void decode_fp8(const struct matrix_rows *source, int32_t row, const uint8_t *codes,
                       float *weights) {
    const float *scales =
        (const float *)source->scales + (size_t)(row / FP8_ROWS) * (source->inputs / FP8_INPUTS);
    for (int32_t k = 0; k < source->inputs; k++)
        weights[k] = e4m3_table[codes[k]] * (scales[k / FP8_INPUTS] * source->global_scale);
}

static void decode_mxfp8(const struct matrix_rows *source, int32_t row, const uint8_t *codes,
                         float *weights) {
    int32_t groups = source->inputs / MXFP8_INPUTS;
    const uint8_t *exponents = (const uint8_t *)source->scales + (size_t)row * groups;
    for (int32_t group = 0; group < groups; group++) {
        float power = exponents[group] ? bits_float((uint32_t)exponents[group] << 23) : 0x1p-127F;
        for (int32_t k = 0; k < MXFP8_INPUTS; k++)
            *weights++ = e4m3_table[*codes++] * (power * source->global_scale);
    }
}

static void decode_nvfp4(const struct matrix_rows *source, int32_t row, const uint8_t *codes,
                         float *weights) {
    static const float E2M1[16] = {0,     0.5F,  1,  1.5F,  2,  3,  4,  6,
                                   -0.0F, -0.5F, -1, -1.5F, -2, -3, -4, -6};
    int32_t groups = source->inputs / NVFP4_INPUTS;
    const uint8_t *scales = (const uint8_t *)source->scales + (size_t)row * groups;
    for (int32_t group = 0; group < groups; group++) {
        float scale = e4m3_table[scales[group]] * source->global_scale;
        for (int32_t pair = 0; pair < NVFP4_INPUTS / 2; pair++, codes++) {
            *weights++ = E2M1[*codes & 15] * scale;
            *weights++ = E2M1[*codes >> 4] * scale;
        }
    }
}

void matrix_decode_row(const struct matrix_rows *source, int32_t row, float *weights) {
    const void *values =
        (const char *)source->values + format_value_bytes(source->format, row, source->inputs);
    float scale = source->global_scale;
    switch (source->format) {
    case FORMAT_BF16:
        for (int32_t k = 0; k < source->inputs; k++)
            weights[k] = bf16_value(((const uint16_t *)values)[k]) * scale;
        break;
    case FORMAT_F16:
        for (int32_t k = 0; k < source->inputs; k++)
            weights[k] = f16_value(((const uint16_t *)values)[k]) * scale;
        break;
    case FORMAT_F32:
        for (int32_t k = 0; k < source->inputs; k++)
            weights[k] = ((const float *)values)[k] * scale;
        break;
    case FORMAT_FP8:
        decode_fp8(source, row, values, weights);
        break;
    case FORMAT_NVFP4:
        decode_nvfp4(source, row, values, weights);
        break;
    case FORMAT_MXFP8:
        decode_mxfp8(source, row, values, weights);
        break;
    case FORMAT_EXL3:
        INVARIANT(!"an EXL3 row cannot be decoded alone");
    }
}

void matrix_decode(const struct matrix_rows *source, float *weights) {
    if (source->format == FORMAT_EXL3) {
        exl3_decode(source, weights);
        return;
    }
    for (int32_t row = 0; row < source->rows; row++)
        matrix_decode_row(source, row, weights + (size_t)row * source->inputs);
}
