#include "worker/weights/checkpoint/formats.h"

#include <math.h>

#include "kernels/gemm/exl3/exl3.h"
#include "proto/model/limits.h"
#include "worker/weights/checkpoint/binding.h"
#include "worker/weights/checkpoint/csf32.h"

/* Rows of a matrix's tensors, and where they go. */
struct request {
    struct slice rows;
    void *values, *scales;
    float *global_scale;
};

static struct status impossible_scale(const struct stored_tensor *tensor, float scale) {
    return status_error(STATUS_INVALID, "%s: tensor %s holds the impossible scale %g",
                        tensor->file->path, tensor->name, scale);
}

/* `count` of a tensor's floats from `first` on, all of a magnitude below `limit`. */
static struct status read_scales(const struct stored_tensor *tensor, int32_t first, int32_t count,
                                 float limit, float *scales) {
    enum matrix_format format = float_format(tensor);
    void *stored = allocate(count, sizeof(float));
    struct status status = tensor_read(tensor, format_value_bytes(format, 1, first),
                                       format_value_bytes(format, 1, count), stored);
    matrix_decode_row(
        &(struct matrix_rows){
            .format = format, .rows = 1, .inputs = count, .global_scale = 1, .values = stored},
        0, scales);
    free(stored);
    TRY(status);
    for (int32_t i = 0; i < count; i++)
        if (!(fabsf(scales[i]) < limit))
            return impossible_scale(tensor, scales[i]);
    return status_ok();
}

/* Repeats a block's scales for each of its groups of FP8_ROWS. */
static struct status read_fp8_scales(const struct binding *binding, struct request request) {
    struct slice rows = request.rows;
    int32_t across = binding->stored.inputs / FP8_BLOCK, first = rows.first / FP8_BLOCK;
    int32_t count = (ceil_div(rows.first + rows.count, FP8_BLOCK) - first) * across;
    float *blocks = allocate(count, sizeof(float)), *scales = request.scales;
    struct status status =
        read_scales(binding->scales, first * across, count, FP8_SCALE_LIMIT, blocks);
    for (int32_t row = rows.first; row < rows.first + rows.count; row += FP8_ROWS, scales += across)
        memcpy(scales, blocks + (size_t)(row / FP8_BLOCK - first) * across, across * sizeof(float));
    free(blocks);
    return status;
}

static struct status read_scale_bytes(const struct binding *binding, struct request request) {
    size_t row_bytes = format_scale_bytes(binding->stored.format, 1, binding->stored.inputs);
    return tensor_read(binding->scales, request.rows.first * row_bytes,
                       request.rows.count * row_bytes, request.scales);
}

static struct status read_mxfp8_scales(const struct binding *binding, struct request request) {
    TRY(read_scale_bytes(binding, request));
    const uint8_t *exponents = request.scales;
    size_t count = format_scale_bytes(FORMAT_MXFP8, request.rows.count, binding->stored.inputs);
    uint8_t largest = 0;
    for (size_t i = 0; i < count; i++)
        largest = exponents[i] > largest ? exponents[i] : largest;
    if (largest > MXFP8_SCALE_LIMIT)
        return impossible_scale(binding->scales, ldexpf(1, largest - 127));
    return status_ok();
}

/* The caller frees the result. Does nothing more once `status` has failed. */
static void *read_part(const struct stored_tensor *tensor, uint64_t offset, size_t bytes,
                       struct status *status) {
    void *memory = allocate(bytes, 1);
    if (!failed(*status))
        *status = tensor_read(tensor, offset, bytes, memory);
    return memory;
}

static void *read_whole(const struct stored_tensor *tensor, struct status *status) {
    return read_part(tensor, 0, tensor->bytes, status);
}

static struct status check_csf32(const struct binding *binding, const struct csf32 *packed) {
    const struct stored_tensor *bases = binding->csf32[CSF_BASES];
    struct status status = csf32_check(packed);
    if (failed(status))
        return status_error(STATUS_INVALID, "%s: tensor %.*s%s", bases->file->path,
                            (int)(strlen(bases->name) - strlen("bases")), bases->name,
                            status.message);
    return status_ok();
}

/* Checks the whole matrix, and decodes the bands that hold the rows. */
static struct status read_csf32_scales(const struct binding *binding, struct request request) {
    const struct stored_tensor *const *parts = binding->csf32;
    struct status status = status_ok();
    struct csf32 packed = {.rows = binding->stored.rows,
                           .columns = binding->stored.inputs / NVFP4_INPUTS,
                           .exception_count = parts[CSF_EXCEPTIONS]->bytes / sizeof(uint16_t)};
    packed.bases = read_whole(parts[CSF_BASES], &status);
    packed.page_bases = read_whole(parts[CSF_PAGE_BASES], &status);
    packed.offsets = read_whole(parts[CSF_OFFSETS], &status);
    packed.exceptions = read_whole(parts[CSF_EXCEPTIONS], &status);

    size_t columns = packed.columns;
    struct slice rows = request.rows;
    int32_t first = rows.first / CSF32_BAND_ROWS * CSF32_BAND_ROWS;
    int32_t end = min_i32((int32_t)round_up(rows.first + rows.count, CSF32_BAND_ROWS), packed.rows);
    uint8_t *codes =
        read_part(parts[CSF_CODES], first * columns / 2, (end - first) * columns / 2, &status);
    uint8_t *bands = allocate(end - first, columns);
    if (!failed(status))
        status = check_csf32(binding, &packed);
    for (int32_t row = first; row < end && !failed(status); row += CSF32_BAND_ROWS)
        csf32_decode_band(&packed, row / CSF32_BAND_ROWS, codes + (row - first) * columns / 2,
                          bands + (row - first) * columns);
    memcpy(request.scales, bands + (rows.first - first) * columns, rows.count * columns);

    free(bands);
    free(codes);
    free(packed.bases);
    free(packed.page_bases);
    free(packed.offsets);
    free(packed.exceptions);
    return status;
}

static struct status read_nvfp4_scales(const struct binding *binding, struct request request) {
    float scale = 0;
    TRY(read_scales(binding->divisor ? binding->divisor : binding->multiplier, 0, 1, INFINITY,
                    &scale));
    *request.global_scale = binding->divisor ? 1 / scale : scale;
    if (binding->divisor && !isfinite(*request.global_scale))
        return impossible_scale(binding->divisor, scale);
    return binding->scales ? read_scale_bytes(binding, request)
                           : read_csf32_scales(binding, request);
}

static struct status check_marker(const struct binding *binding) {
    uint32_t stored = 0, known = codebook_multiplier(binding->stored.codebook);
    TRY(tensor_read(binding->marker, 0, sizeof stored, &stored));
    if (stored != known)
        return status_error(STATUS_UNSUPPORTED,
                            "%s: tensor %s holds the multiplier 0x%08X, but that codebook's is "
                            "0x%08X",
                            binding->marker->file->path, binding->marker->name, stored, known);
    return status_ok();
}

static struct status read_exl3(const struct binding *binding, struct request request) {
    const struct stored_matrix *stored = &binding->stored;
    struct slice rows = request.rows;
    INVARIANT(rows.first % EXL3_RUN == 0 && rows.count % EXL3_RUN == 0);
    if (binding->marker)
        TRY(check_marker(binding));
    uint16_t *scales = request.scales;
    TRY(tensor_read(binding->suh, 0, binding->suh->bytes, scales));
    TRY(tensor_read(binding->svh, rows.first * sizeof *scales, rows.count * sizeof *scales,
                    scales + stored->inputs));
    size_t row_bytes = trellis_bytes(stored->bits, 1, EXL3_TILE);
    return tensor_read_runs(binding->values,
                            (struct runs){.offset = rows.first * row_bytes,
                                          .bytes = rows.count * row_bytes,
                                          .stride = stored->rows * row_bytes,
                                          .count = stored->inputs / EXL3_TILE},
                            request.values);
}

/* Rows that are not whole runs, as floats. */
static struct status read_padded_exl3(const struct binding *binding, struct request request) {
    const struct stored_matrix *stored = &binding->stored;
    struct matrix_rows run = source_rows(stored, EXL3_RUN);
    char *codes = allocate(source_bytes(stored, EXL3_RUN), 1);
    char *scales = codes + matrix_value_bytes(&run);
    run.values = codes;
    run.scales = scales;
    size_t row_bytes = stored->inputs * sizeof(float);
    char *floats = allocate(EXL3_RUN, row_bytes);
    struct status status = status_ok();
    for (int32_t done = 0, count = 0; done < request.rows.count && !failed(status); done += count) {
        int32_t row = request.rows.first + done, skipped = row % EXL3_RUN;
        count = min_i32(EXL3_RUN - skipped, request.rows.count - done);
        status = read_exl3(binding, (struct request){{row - skipped, EXL3_RUN}, codes, scales, 0});
        matrix_decode(&run, (float *)floats);
        memcpy((char *)request.values + done * row_bytes, floats + skipped * row_bytes,
               count * row_bytes);
    }
    free(floats);
    free(codes);
    return status;
}

static const struct checkpoint *checkpoint_of(struct weight_source *source) {
    return &((struct checkpoint_source *)source)->checkpoint;
}

static struct status find_matrix(struct weight_source *source, struct stored_matrix *matrix) {
    struct binding binding;
    TRY(bind_matrix(checkpoint_of(source), matrix, &binding));
    bool padded = binding.stored.format == FORMAT_EXL3 && matrix->rows % EXL3_RUN != 0;
    matrix->format = padded ? FORMAT_F32 : binding.stored.format;
    matrix->bits = padded ? 0 : binding.stored.bits;
    matrix->codebook = padded ? 0 : binding.stored.codebook;
    return status_ok();
}

static struct status read_matrix(struct weight_source *source, const struct stored_matrix *matrix,
                                 struct slice rows, void *values, void *scales,
                                 float *global_scale) {
    struct binding binding;
    TRY(bind_matrix(checkpoint_of(source), matrix, &binding));
    rows.first += binding.first_row;
    struct request request = {rows, values, scales, global_scale};
    *global_scale = 1;
    enum matrix_format format = binding.stored.format;
    if (format == FORMAT_EXL3)
        return matrix->format == format ? read_exl3(&binding, request)
                                        : read_padded_exl3(&binding, request);
    TRY(tensor_read(binding.values, format_value_bytes(format, rows.first, matrix->inputs),
                    format_value_bytes(format, rows.count, matrix->inputs), values));
    if (format == FORMAT_FP8)
        return read_fp8_scales(&binding, request);
    if (format == FORMAT_MXFP8)
        return read_mxfp8_scales(&binding, request);
    return format == FORMAT_NVFP4 ? read_nvfp4_scales(&binding, request) : status_ok();
}

static bool has_trellis(const struct checkpoint *checkpoint) {
    for (size_t i = 0; i < checkpoint->tensor_count; i++) {
        const char *dot = strrchr(checkpoint->tensors[i].name, '.');
        if (dot && strcmp(dot, ".trellis") == 0)
            return true;
    }
    return false;
}

struct status checkpoint_source_open(struct checkpoint_source *source, const char *dir,
                                     const struct model_shape *shape) {
    source->source = (struct weight_source){.find = find_matrix, .read = read_matrix};
    TRY(checkpoint_open(&source->checkpoint, dir));
    source->source.granule = has_trellis(&source->checkpoint) ? EXL3_RUN : 0;
    /* The MTP layer that may follow the last one has no mHC. */
    char prefix[64];
    snprintf(prefix, sizeof prefix, LAYER_PREFIX, shape->layers);
    if (checkpoint_find(&source->checkpoint, prefix, "hc_attn_fn"))
        return status_error(STATUS_INVALID,
                            "%s/config.json gives num_hidden_layers as %d, but the checkpoint goes "
                            "on with %shc_attn_fn",
                            dir, shape->layers, prefix);
    return status_ok();
}
