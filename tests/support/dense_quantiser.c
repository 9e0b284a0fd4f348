/* tests/test_quantisers.py loads this, to see the bytes that `--dense` makes of a matrix. */
#include "worker/weights/quantising_source.h"

struct float_source {
    struct weight_source source;
    const float *weights;
};

static struct status find_floats(struct weight_source *source, struct stored_matrix *matrix) {
    (void)source;
    matrix->format = FORMAT_F32;
    return status_ok();
}

static struct status read_floats(struct weight_source *source, const struct stored_matrix *matrix,
                                 struct slice rows, void *values, void *scales,
                                 float *global_scale) {
    (void)scales;
    const float *weights = ((struct float_source *)source)->weights;
    memcpy(values, weights + (size_t)rows.first * matrix->inputs,
           sizeof *weights * rows.count * matrix->inputs);
    *global_scale = 1;
    return status_ok();
}

/* Writes the codes and then the scales of a shard: the rows from `first_row` on. Returns the
 * matrix's global scale. */
float quantise_dense(enum dense_format dense, const float *weights, int32_t rows, int32_t inputs,
                     int32_t first_row, char *bytes);

float quantise_dense(enum dense_format dense, const float *weights, int32_t rows, int32_t inputs,
                     int32_t first_row, char *bytes) {
    struct float_source stored = {{.find = find_floats, .read = read_floats}, weights};
    struct quantising_source quantising;
    quantising_source_open(&quantising, &stored.source, dense);
    struct weight_source *source = &quantising.source;
    struct stored_matrix matrix = {.name = "lm_head.weight", .rows = rows, .inputs = inputs};
    struct slice shard = {first_row, rows - first_row};
    struct matrix_rows result;
    INVARIANT(!failed(source->find(source, &matrix)));
    INVARIANT(!failed(source_read(source, &matrix, shard, bytes, &result)));
    return result.global_scale;
}
