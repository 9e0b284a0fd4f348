/* Where weights come from. Every weight is read as a matrix: a vector has one row or one column. */
#ifndef WORKER_WEIGHTS_SOURCE_H
#define WORKER_WEIGHTS_SOURCE_H

#include "base/alloc.h"
#include "base/slice.h"
#include "kernels/gemm/matrix.h"

#define LAYER_PREFIX "model.language_model.layers.%d."
#define VISION_PREFIX "model.visual."

struct stored_matrix {
    const char *name; /* the published name of its main tensor, were it not quantised */
    int32_t rows, inputs;
    bool may_be_rounded; /* no reply depends on it */
    bool has_bias;       /* Its module has a bias, which is read as a matrix of its own. */
    /* If this is not 0, it is a convolution's weight, whose last two dimensions have this size. */
    int32_t kernel_side;
    /* Set by find(): */
    enum matrix_format format;
    int32_t bits; /* this and `codebook` are 0 unless it is EXL3 */
    enum exl3_codebook codebook;
};

/* Several threads may call it at once. */
struct weight_source {
    /* Checks that the matrix exists with this shape, without reading it. */
    struct status (*find)(struct weight_source *, struct stored_matrix *matrix);
    /* Reads some rows of a matrix that was found, as `struct matrix_rows` has them. A quantised
     * matrix is read from a multiple of format_row_granule() on. */
    struct status (*read)(struct weight_source *, const struct stored_matrix *matrix,
                          struct slice rows, void *values, void *scales, float *global_scale);
    /* Ranks must divide its matrices at multiples of this many rows. 0 asks for nothing. */
    int32_t granule;
};

static inline bool format_is_quantised(enum matrix_format format) {
    return format != FORMAT_BF16 && format != FORMAT_F16 && format != FORMAT_F32;
}

static inline struct matrix_rows source_rows(const struct stored_matrix *matrix, int32_t rows) {
    return (struct matrix_rows){.format = matrix->format,
                                .rows = rows,
                                .inputs = matrix->inputs,
                                .global_scale = 1,
                                .bits = matrix->bits,
                                .codebook = matrix->codebook};
}

/* Counts the values and the scales together. */
static inline size_t source_bytes(const struct stored_matrix *matrix, int32_t rows) {
    struct matrix_rows sized = source_rows(matrix, rows);
    return matrix_value_bytes(&sized) + format_scale_bytes(matrix->format, rows, matrix->inputs);
}

/* Into a buffer of source_bytes(), the scales right after the values. */
static inline struct status source_read(struct weight_source *source,
                                        const struct stored_matrix *matrix, struct slice rows,
                                        char *buffer, struct matrix_rows *result) {
    *result = source_rows(matrix, rows.count);
    char *scales = buffer + matrix_value_bytes(result);
    result->values = buffer;
    result->scales = scales;
    return source->read(source, matrix, rows, buffer, scales, &result->global_scale);
}

static inline struct status source_read_floats(struct weight_source *source,
                                               const struct stored_matrix *matrix,
                                               struct slice rows, float *floats) {
    char *buffer = allocate(source_bytes(matrix, rows.count), 1);
    struct matrix_rows stored;
    struct status status = source_read(source, matrix, rows, buffer, &stored);
    if (!failed(status))
        matrix_decode(&stored, floats);
    free(buffer);
    return status;
}

#endif
