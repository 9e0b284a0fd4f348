#include "kernels/linear/matrix.h"

static const struct {
    const char *name;
    size_t bits;
} FORMATS[] = {
    [FORMAT_BF16] = {"BF16", 16}, [FORMAT_F16] = {"F16", 16},    [FORMAT_F32] = {"F32", 32},
    [FORMAT_FP8] = {"FP8", 8},    [FORMAT_NVFP4] = {"NVFP4", 4},
};

const char *format_name(enum matrix_format format) {
    return FORMATS[format].name;
}

size_t format_value_bytes(enum matrix_format format, int32_t rows, int32_t inputs) {
    return (size_t)rows * inputs * FORMATS[format].bits / 8;
}

size_t format_scale_bytes(enum matrix_format format, int32_t rows, int32_t inputs) {
    if (format == FORMAT_FP8)
        return (size_t)ceil_div(rows, FP8_ROWS) * (inputs / FP8_INPUTS) * sizeof(float);
    return format == FORMAT_NVFP4 ? (size_t)rows * (inputs / NVFP4_INPUTS) : 0;
}

/* e4m3_value() multiplies denormal floats, which many processors do slowly. */
static float e4m3_table[256];

__attribute__((constructor)) static void fill_e4m3_table(void) {
    for (int code = 0; code < 256; code++)
        e4m3_table[code] = e4m3_value((uint8_t)code);
}

static void decode_fp8(const struct matrix_rows *source, int32_t row, const uint8_t *codes,
                       float *weights) {
    const float *scales =
        (const float *)source->scales + (size_t)(row / FP8_ROWS) * (source->inputs / FP8_INPUTS);
    for (int32_t k = 0; k < source->inputs; k++)
        weights[k] = e4m3_table[codes[k]] * (scales[k / FP8_INPUTS] * source->global_scale);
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
    }
}
