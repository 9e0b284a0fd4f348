#include "kernels/testing/matrices.h"

/* Neither of e4m3's NaNs. */
static uint8_t random_e4m3(struct rig *rig) {
    return (uint8_t)(random_int(rig, 0x7F) | random_int(rig, 2) << 7);
}

static void fill_plain(struct rig *rig, const struct matrix_rows *source, void *values) {
    size_t count = (size_t)source->rows * source->inputs;
    const float *normals = host_normals(rig, count, 1);
    for (size_t i = 0; i < count; i++) {
        if (source->format == FORMAT_F32)
            ((float *)values)[i] = normals[i];
        else if (source->format == FORMAT_BF16)
            ((uint16_t *)values)[i] = bf16_round(normals[i]);
        else /* below 2, with a mantissa that bf16 holds */
            ((uint16_t *)values)[i] = random_bits(rig) & 0xBFF8;
    }
}

struct matrix_rows random_rows(struct rig *rig, enum matrix_format format, int32_t rows,
                               int32_t inputs) {
    size_t value_bytes = format_value_bytes(format, rows, inputs);
    size_t scale_bytes = format_scale_bytes(format, rows, inputs);
    uint8_t *values = host_zeros(rig, value_bytes, 1), *scales = host_zeros(rig, scale_bytes, 1);
    float scale = (1 + (float)random_int(rig, 100) / 100) / sqrtf((float)inputs);
    struct matrix_rows source = {format, rows, inputs, scale, values, scales};
    if (format == FORMAT_FP8) {
        for (size_t i = 0; i < value_bytes; i++)
            values[i] = random_e4m3(rig);
        for (size_t i = 0; i < scale_bytes / sizeof(float); i++)
            ((float *)scales)[i] = (float)(500 + random_int(rig, 1000)) * 1e-5F;
    } else if (format == FORMAT_NVFP4) {
        for (size_t i = 0; i < value_bytes; i++)
            values[i] = (uint8_t)random_bits(rig);
        for (size_t i = 0; i < scale_bytes; i++)
            scales[i] = random_e4m3(rig);
        source.global_scale /= 300;
    } else {
        fill_plain(rig, &source, values);
    }
    return source;
}

struct matrix put_matrix(struct rig *rig, const struct matrix_rows *sources, int32_t count,
                         bool gated, struct slice outputs) {
    enum matrix_format format = sources->format;
    int32_t inputs = sources->inputs, halves = gated ? 2 : 1;
    struct matrix matrix = {.format = format,
                            .count = count,
                            .outputs = outputs.count,
                            .inputs = inputs,
                            .gated = gated};
    matrix.data = zeroed(rig, rig->device.ops->matrix_bytes(&matrix));
    for (int32_t i = 0; i < count * halves; i++) {
        struct matrix_rows part = sources[i];
        part.rows = outputs.count;
        part.values = put_bytes(
            rig, (const char *)part.values + format_value_bytes(format, outputs.first, inputs),
            format_value_bytes(format, part.rows, inputs));
        part.scales = put_bytes(
            rig, (const char *)part.scales + format_scale_bytes(format, outputs.first, inputs),
            format_scale_bytes(format, part.rows, inputs));
        PERFORM(rig, matrix_store, .matrix = &matrix, .index = i / halves, .half = i % halves,
                .source = part);
    }
    return matrix;
}
