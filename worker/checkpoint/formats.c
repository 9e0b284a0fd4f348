#include "worker/checkpoint/formats.h"

#include <inttypes.h>
#include <math.h>

#include "proto/limits.h"

enum { FP8_BLOCK = 128 };

/* A matrix's tensors. */
struct parts {
    const struct tensor *values, *scales, *global_scale;
    enum matrix_format format;
};

static bool float_format(const struct tensor *tensor, enum matrix_format *format) {
    *format = tensor->dtype == DTYPE_BF16  ? FORMAT_BF16
              : tensor->dtype == DTYPE_F16 ? FORMAT_F16
                                           : FORMAT_F32;
    return *format != FORMAT_F32 || tensor->dtype == DTYPE_F32;
}

/* Sizes of 1 are ignored: packs spell scalars, taps and scales with and without them. */
static struct status check_shape(const struct tensor *tensor, int64_t rows, int64_t columns) {
    int64_t wanted[2] = {rows > 1 ? rows : columns, rows > 1 ? columns : 1};
    int32_t seen = 0;
    bool same = true;
    for (int32_t i = 0; i < tensor->dimensions; i++)
        if (tensor->shape[i] != 1)
            same = same && seen < 2 && tensor->shape[i] == wanted[seen++];
    if (same && (seen == 2 || wanted[seen] == 1))
        return status_ok();
    char text[MAX_DIMENSIONS * 24] = "";
    for (int32_t i = 0, at = 0; i < tensor->dimensions; i++)
        at += snprintf(text + at, sizeof text - at, "%s%" PRId64, i ? ", " : "", tensor->shape[i]);
    return status_error(STATUS_INVALID,
                        "%s: tensor %s has shape [%s], but config.json implies [%" PRId64
                        ", %" PRId64 "]",
                        tensor->file->path, tensor->name, text, rows, columns);
}

static struct status wrong_type(const struct tensor *tensor, const char *wanted) {
    return status_error(STATUS_UNSUPPORTED, "%s: tensor %s has type %s, where %s is needed",
                        tensor->file->path, tensor->name, tensor->dtype_name, wanted);
}

static struct status check_floats(const struct tensor *tensor, int64_t rows, int64_t columns) {
    enum matrix_format format;
    if (!float_format(tensor, &format))
        return wrong_type(tensor, "BF16, F16 or F32");
    return check_shape(tensor, rows, columns);
}

static struct status require(const struct checkpoint *checkpoint, const char *name,
                             const char *suffix, const struct tensor **tensor) {
    *tensor = checkpoint_find(checkpoint, name, suffix);
    if (!*tensor)
        return status_error(STATUS_INVALID, "the checkpoint in %s lacks the tensor %s%s",
                            checkpoint->dir, name, suffix);
    return status_ok();
}

static struct status find_fp8(const struct checkpoint *checkpoint,
                              const struct stored_matrix *matrix, struct parts *parts) {
    parts->format = FORMAT_FP8;
    TRY(check_shape(parts->values, matrix->rows, matrix->inputs));
    parts->scales = checkpoint_find(checkpoint, matrix->name, "_scale");
    if (!parts->scales)
        TRY(require(checkpoint, matrix->name, "_scale_inv", &parts->scales));
    return check_floats(parts->scales, ceil_div(matrix->rows, FP8_BLOCK),
                        matrix->inputs / FP8_BLOCK);
}

static struct status find_nvfp4(const struct checkpoint *checkpoint,
                                const struct stored_matrix *matrix, struct parts *parts) {
    parts->format = FORMAT_NVFP4;
    TRY(check_shape(parts->values, matrix->rows, matrix->inputs / 2));
    TRY(require(checkpoint, matrix->name, "_scale", &parts->scales));
    if (parts->scales->dtype != DTYPE_E4M3)
        return wrong_type(parts->scales, "F8_E4M3");
    TRY(check_shape(parts->scales, matrix->rows, matrix->inputs / NVFP4_INPUTS));
    TRY(require(checkpoint, matrix->name, "_scale_2", &parts->global_scale));
    return check_floats(parts->global_scale, 1, 1);
}

static struct status find_parts(struct weight_source *source, const struct stored_matrix *matrix,
                                struct parts *parts) {
    const struct checkpoint *checkpoint = &((struct checkpoint_source *)source)->checkpoint;
    *parts = (struct parts){0};
    TRY(require(checkpoint, matrix->name, "", &parts->values));
    bool may_be_quantised = matrix->inputs % FP8_BLOCK == 0;
    if (may_be_quantised && parts->values->dtype == DTYPE_E4M3)
        return find_fp8(checkpoint, matrix, parts);
    if (may_be_quantised && parts->values->dtype == DTYPE_U8)
        return find_nvfp4(checkpoint, matrix, parts);
    float_format(parts->values, &parts->format);
    return check_floats(parts->values, matrix->rows, matrix->inputs);
}

static struct status find_matrix(struct weight_source *source, struct stored_matrix *matrix) {
    struct parts parts;
    TRY(find_parts(source, matrix, &parts));
    matrix->format = parts.format;
    return status_ok();
}

/* Row `row` of a tensor of scales that has `count` in each, all of a magnitude below `limit`. */
static struct status read_scales(const struct tensor *tensor, int32_t row, int32_t count,
                                 float limit, float *scales) {
    uint32_t stored[MAX_WIDTH / FP8_BLOCK];
    struct matrix_rows rows = {.rows = 1, .inputs = count, .values = stored, .global_scale = 1};
    float_format(tensor, &rows.format);
    TRY(tensor_read(tensor, format_value_bytes(rows.format, row, count),
                    format_value_bytes(rows.format, 1, count), stored));
    matrix_decode_row(&rows, 0, scales);
    for (int32_t i = 0; i < count; i++)
        if (!(fabsf(scales[i]) < limit))
            return status_error(STATUS_INVALID, "%s: tensor %s holds the impossible scale %g",
                                tensor->file->path, tensor->name, scales[i]);
    return status_ok();
}

static struct status read_fp8_scales(const struct tensor *tensor, struct slice rows, int32_t count,
                                     float *scales) {
    for (int32_t row = rows.first; row < rows.first + rows.count;
         row += FP8_ROWS, scales += count) {
        if (row == rows.first || row % FP8_BLOCK == 0)
            TRY(read_scales(tensor, row / FP8_BLOCK, count, FP8_SCALE_LIMIT, scales));
        else
            memcpy(scales, scales - count, count * sizeof(float));
    }
    return status_ok();
}

static struct status read_matrix(struct weight_source *source, const struct stored_matrix *matrix,
                                 struct slice rows, void *values, void *scales,
                                 float *global_scale) {
    struct parts parts;
    TRY(find_parts(source, matrix, &parts));
    TRY(tensor_read(parts.values, format_value_bytes(parts.format, rows.first, matrix->inputs),
                    format_value_bytes(parts.format, rows.count, matrix->inputs), values));
    *global_scale = 1;
    if (parts.format == FORMAT_FP8)
        return read_fp8_scales(parts.scales, rows, matrix->inputs / FP8_BLOCK, scales);
    if (parts.format != FORMAT_NVFP4)
        return status_ok();
    TRY(read_scales(parts.global_scale, 0, 1, INFINITY, global_scale));
    return tensor_read(parts.scales, format_scale_bytes(parts.format, rows.first, matrix->inputs),
                       format_scale_bytes(parts.format, rows.count, matrix->inputs), scales);
}

struct status checkpoint_source_open(struct checkpoint_source *source, const char *dir,
                                     const struct model_shape *shape) {
    source->source = (struct weight_source){find_matrix, read_matrix};
    TRY(checkpoint_open(&source->checkpoint, dir));
    /* The drafting layer that may follow the last one has no hyper-connections. */
    char prefix[64];
    snprintf(prefix, sizeof prefix, LAYER_PREFIX, shape->layers);
    if (checkpoint_find(&source->checkpoint, prefix, "hc_attn_fn"))
        return status_error(STATUS_INVALID,
                            "%s/config.json gives num_hidden_layers as %d, but the checkpoint goes "
                            "on with %shc_attn_fn",
                            dir, shape->layers, prefix);
    return status_ok();
}
