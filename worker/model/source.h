/* Where weights come from. Every weight is read as a matrix: a vector has one row or one column. */
#ifndef WORKER_MODEL_SOURCE_H
#define WORKER_MODEL_SOURCE_H

#include "kernels/linear/matrix.h"
#include "proto/slice.h"
#include "proto/status.h"

#define LAYER_PREFIX "model.language_model.layers.%d."

struct stored_matrix {
    const char *name; /* the published name of its main tensor */
    int32_t rows, inputs;
    enum matrix_format format; /* set by find() */
};

struct weight_source {
    /* Checks that the matrix exists with this shape, without reading it. */
    struct status (*find)(struct weight_source *, struct stored_matrix *matrix);
    /* Reads some rows of a matrix that was found, as `struct matrix_rows` has them. A quantised
     * matrix is read from a multiple of FP8_ROWS on. */
    struct status (*read)(struct weight_source *, const struct stored_matrix *matrix,
                          struct slice rows, void *values, void *scales, float *global_scale);
};

#endif
