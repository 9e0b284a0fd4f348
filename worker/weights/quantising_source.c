#include "worker/weights/quantising_source.h"

#include <math.h>
#include <stdio.h>

#include "base/alloc.h"
#include "kernels/device/small_floats.h"

enum { PIECE_ROWS = 64 };

/* Matrices that may be rounded take this scale, so are read once and only in part. Groups keep
 * their full precision while their largest weight is from 0.0002 to 5, and clip above that. */
static const float FIXED_GLOBAL_SCALE = 0x1p-9F;

/* Routers, gates, the indexer and kv_b_proj are small or sensitive, and stay as they are. So does
 * the vision tower, whose time does not depend on its weights' bytes. */
static bool is_projection(const char *name) {
    static const char *const ENDINGS[] = {
        ".q_proj.weight",   ".k_proj.weight",    ".v_proj.weight",  ".o_proj.weight",
        ".q_a_proj.weight", ".q_b_proj.weight",  ".eh_proj.weight", ".gate_proj.weight",
        ".up_proj.weight",  ".down_proj.weight", "lm_head.weight"};
    if (strstr(name, VISION_PREFIX))
        return false;
    for (size_t i = 0; i < sizeof ENDINGS / sizeof *ENDINGS; i++)
        if (strstr(name, ENDINGS[i]))
            return true;
    return false;
}

static enum matrix_format format_given(const struct quantising_source *self,
                                       const struct stored_matrix *stored) {
    if (format_is_quantised(stored->format))
        return stored->format;
    if (stored->may_be_rounded)
        return FORMAT_NVFP4;
    if (self->dense == DENSE_STORED || !is_projection(stored->name))
        return stored->format;
    return self->dense == DENSE_FP8 ? FORMAT_FP8 : FORMAT_NVFP4;
}

static struct status find(struct weight_source *source, struct stored_matrix *matrix) {
    struct quantising_source *self = (struct quantising_source *)source;
    TRY(self->stored->find(self->stored, matrix));
    matrix->format = format_given(self, matrix);
    return status_ok();
}

static void encode_fp8(const float *weights, int32_t rows, size_t inputs, uint8_t *codes,
                       float *scales) {
    for (size_t first = 0; first < (size_t)rows; first += FP8_ROWS) {
        for (size_t at = first * inputs; at < (first + 1) * inputs; at += FP8_INPUTS) {
            float largest = 0;
            for (size_t row = 0; row < FP8_ROWS; row++)
                largest = largest_magnitude(weights + at + row * inputs, FP8_INPUTS, largest);
            float scale = *scales++ = largest / E4M3_MOST;
            for (size_t row = 0; row < FP8_ROWS; row++)
                for (size_t k = at + row * inputs; k < at + row * inputs + FP8_INPUTS; k++)
                    codes[k] = scale > 0 ? e4m3_code(weights[k] / scale) : 0;
        }
    }
}

static void encode_nvfp4(const float *weights, size_t count, float global_scale, uint8_t *codes,
                         uint8_t *scales) {
    for (const float *block = weights; block < weights + count; block += NVFP4_INPUTS) {
        *scales = e4m3_code(largest_magnitude(block, NVFP4_INPUTS, 0) / E2M1_MOST / global_scale);
        float scale = e4m3_value(*scales++) * global_scale;
        for (int32_t k = 0; k < NVFP4_INPUTS; k += 2)
            *codes++ =
                scale > 0 ? e2m1_code(block[k] / scale) | e2m1_code(block[k + 1] / scale) << 4 : 0;
    }
}

/* Reads a stored matrix as floats, a piece at a time. */
struct reader {
    struct quantising_source *self;
    struct stored_matrix stored;
    void *raw;
    float *weights;
};

static struct status read_piece(const struct reader *reader, struct slice piece, float *largest) {
    struct matrix_rows rows;
    TRY(source_read(reader->self->stored, &reader->stored, piece, reader->raw, &rows));
    matrix_decode(&rows, reader->weights);
    *largest = largest_magnitude(reader->weights, (size_t)piece.count * rows.inputs, *largest);
    if (!(*largest / E4M3_MOST < FP8_SCALE_LIMIT))
        return status_error(STATUS_INVALID, "%s holds the weight %g, which cannot be quantised",
                            reader->stored.name, *largest);
    return status_ok();
}

static struct status measure(const struct reader *reader, struct measured_matrix *measured) {
    float largest = 0;
    for (int32_t first = 0; first < reader->stored.rows; first += PIECE_ROWS)
        TRY(read_piece(reader,
                       (struct slice){first, min_i32(PIECE_ROWS, reader->stored.rows - first)},
                       &largest));
    snprintf(measured->name, sizeof measured->name, "%s", reader->stored.name);
    measured->largest = largest;
    return status_ok();
}

/* One thread measures a matrix while those with its other pieces wait. */
static struct status choose_global_scale(const struct reader *reader, float *global_scale) {
    if (reader->stored.may_be_rounded) {
        *global_scale = FIXED_GLOBAL_SCALE;
        return status_ok();
    }
    uint32_t hash = 0;
    for (const char *letter = reader->stored.name; *letter; letter++)
        hash = hash * 31 + (uint8_t)*letter;
    struct measured_matrix *measured = &reader->self->measured[hash % MEASURED_MATRICES];
    pthread_mutex_lock(&measured->lock);
    struct status status =
        strcmp(measured->name, reader->stored.name) == 0 ? status_ok() : measure(reader, measured);
    *global_scale = measured->largest > 0 ? measured->largest / (E2M1_MOST * E4M3_MOST) : 1;
    pthread_mutex_unlock(&measured->lock);
    return status;
}

static struct status quantise(const struct reader *reader, enum matrix_format format,
                              struct slice rows, char *values, char *scales, float *global_scale) {
    int32_t inputs = reader->stored.inputs;
    INVARIANT(rows.count % FP8_ROWS == 0);
    *global_scale = 1;
    if (format == FORMAT_NVFP4)
        TRY(choose_global_scale(reader, global_scale));
    for (int32_t done = 0; done < rows.count; done += PIECE_ROWS) {
        struct slice piece = {rows.first + done, min_i32(PIECE_ROWS, rows.count - done)};
        TRY(read_piece(reader, piece, &(float){0}));
        void *codes = values + format_value_bytes(format, done, inputs);
        void *own_scales = scales + format_scale_bytes(format, done, inputs);
        if (format == FORMAT_FP8)
            encode_fp8(reader->weights, piece.count, inputs, codes, own_scales);
        else
            encode_nvfp4(reader->weights, (size_t)piece.count * inputs, *global_scale, codes,
                         own_scales);
    }
    return status_ok();
}

static struct status read_rows(struct weight_source *source, const struct stored_matrix *matrix,
                               struct slice rows, void *values, void *scales, float *global_scale) {
    struct reader reader = {(struct quantising_source *)source, *matrix, NULL, NULL};
    struct weight_source *stored = reader.self->stored;
    TRY(stored->find(stored, &reader.stored));
    if (reader.stored.format == matrix->format)
        return stored->read(stored, matrix, rows, values, scales, global_scale);
    reader.raw = allocate((size_t)PIECE_ROWS * matrix->inputs, sizeof(float));
    reader.weights = allocate((size_t)PIECE_ROWS * matrix->inputs, sizeof(float));
    struct status status = quantise(&reader, matrix->format, rows, values, scales, global_scale);
    free(reader.raw);
    free(reader.weights);
    return status;
}

void quantising_source_open(struct quantising_source *source, struct weight_source *stored,
                            enum dense_format dense) {
    *source =
        (struct quantising_source){{find, read_rows, stored->granule}, stored, .dense = dense};
    for (int32_t i = 0; i < MEASURED_MATRICES; i++)
        pthread_mutex_init(&source->measured[i].lock, NULL);
}
