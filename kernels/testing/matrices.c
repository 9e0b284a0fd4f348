#include "kernels/testing/matrices.h"

#include "kernels/gemm/exl3/exl3.h"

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

struct matrix_rows random_trellis(struct rig *rig, int32_t bits, enum exl3_codebook codebook,
                                  int32_t rows, int32_t inputs) {
    size_t words = trellis_bytes(bits, rows, inputs) / sizeof(uint64_t);
    uint64_t *trellis = host_zeros(rig, words, sizeof *trellis);
    uint16_t *scales = host_zeros(rig, inputs + rows, sizeof *scales);
    for (size_t i = 0; i < words; i++)
        trellis[i] = random_bits(rig);
    /* Signs are random, with `suh` from 2^-6 to 2^-4, and `svh` from 1/2 to 2. */
    for (int32_t i = 0; i < inputs + rows; i++)
        scales[i] = (random_bits(rig) & 0x87FF) + (i < inputs ? 0x2400 : 0x3800);
    return (struct matrix_rows){FORMAT_EXL3, rows,   inputs, 24 / sqrtf((float)inputs),
                                trellis,     scales, bits,   codebook};
}

struct matrix_rows random_rows(struct rig *rig, enum matrix_format format, int32_t rows,
                               int32_t inputs) {
    if (format == FORMAT_EXL3) {
        int32_t bits = EXL3_MIN_BITS + random_int(rig, EXL3_MAX_BITS - EXL3_MIN_BITS + 1);
        return random_trellis(rig, bits, random_int(rig, CODEBOOK_MUL1 + 1), rows, inputs);
    }
    size_t value_bytes = format_value_bytes(format, rows, inputs);
    size_t scale_bytes = format_scale_bytes(format, rows, inputs);
    uint8_t *values = host_zeros(rig, value_bytes, 1), *scales = host_zeros(rig, scale_bytes, 1);
    float scale = (1 + (float)random_int(rig, 100) / 100) / sqrtf((float)inputs);
    struct matrix_rows source = {.format = format,
                                 .rows = rows,
                                 .inputs = inputs,
                                 .global_scale = scale,
                                 .values = values,
                                 .scales = scales};
    if (format == FORMAT_FP8) {
        for (size_t i = 0; i < value_bytes; i++)
            values[i] = random_e4m3(rig);
        for (size_t i = 0; i < scale_bytes / sizeof(float); i++)
            ((float *)scales)[i] = (float)(500 + random_int(rig, 1000)) * 1e-5F;
    } else if (format == FORMAT_MXFP8) {
        for (size_t i = 0; i < value_bytes; i++)
            values[i] = random_e4m3(rig);
        for (size_t i = 0; i < scale_bytes; i++)
            scales[i] = (uint8_t)(MXFP8_SCALE_LIMIT - random_int(rig, 12));
        source.global_scale /= 4000;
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

/* In host memory. */
static struct matrix_rows cut_rows(struct rig *rig, struct matrix_rows whole, struct slice rows) {
    struct matrix_rows part = whole;
    part.rows = rows.count;
    if (whole.format != FORMAT_EXL3) {
        part.values =
            (const char *)whole.values + format_value_bytes(whole.format, rows.first, whole.inputs);
        part.scales =
            (const char *)whole.scales + format_scale_bytes(whole.format, rows.first, whole.inputs);
        return part;
    }
    size_t row_bytes = trellis_bytes(whole.bits, 1, EXL3_TILE);
    char *trellis = host_zeros(rig, matrix_value_bytes(&part), 1);
    for (size_t k = 0; k < (size_t)whole.inputs / EXL3_TILE; k++)
        memcpy(trellis + k * rows.count * row_bytes,
               (const char *)whole.values + (k * whole.rows + rows.first) * row_bytes,
               rows.count * row_bytes);
    const uint16_t *suh = whole.scales;
    uint16_t *scales = host_zeros(rig, whole.inputs + rows.count, sizeof *scales);
    memcpy(scales, suh, whole.inputs * sizeof *scales);
    memcpy(scales + whole.inputs, suh + whole.inputs + rows.first, rows.count * sizeof *scales);
    part.values = trellis;
    part.scales = scales;
    return part;
}

/* In two pieces, where there are rows enough. */
static void put_member(struct rig *rig, struct matrix_store_args where, struct matrix_rows whole,
                       struct slice outputs) {
    int32_t granule = format_row_granule(whole.format), cut = outputs.count / 2 / granule * granule;
    for (int32_t done = 0; done < outputs.count; done += where.source.rows) {
        struct matrix_rows part =
            cut_rows(rig, whole,
                     (struct slice){outputs.first + done, done < cut ? cut : outputs.count - cut});
        part.values = put_bytes(rig, part.values, matrix_value_bytes(&part));
        part.scales =
            put_bytes(rig, part.scales, format_scale_bytes(part.format, part.rows, part.inputs));
        where.source = part;
        where.first_output = done;
        assert_ok(device_finish(&rig->device));
        rig->device.ops->matrix_store(&rig->device, &where);
    }
    assert_ok(device_finish(&rig->device));
}

struct matrix put_matrix_for(struct rig *rig, const struct matrix_rows *sources, int32_t count,
                             bool gated, struct slice outputs, bool quantised_inputs) {
    struct matrix matrix = {.format = sources->format,
                            .count = count,
                            .n = outputs.count,
                            .k = sources->inputs,
                            .gated = gated,
                            .quantised_inputs = quantised_inputs};
    int32_t halves = matrix_halves(&matrix);
    for (int32_t i = 0; i < count * halves; i++)
        matrix.total_bits += sources[i].bits;
    matrix.data = zeroed(rig, rig->device.ops->matrix_bytes(&matrix));
    for (int32_t i = 0, bits = 0; i < count * halves; bits += sources[i++].bits)
        put_member(
            rig,
            (struct matrix_store_args){
                .matrix = &matrix, .index = i / halves, .half = i % halves, .bits_before = bits},
            sources[i], outputs);
    return matrix;
}

struct matrix put_matrix(struct rig *rig, const struct matrix_rows *sources, int32_t count,
                         bool gated, struct slice outputs) {
    return put_matrix_for(rig, sources, count, gated, outputs, false);
}
