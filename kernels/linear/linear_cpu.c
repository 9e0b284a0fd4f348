/* The CPU holds a matrix as it was stored: for each half of each matrix, the global scale, the
 * values, then the scales. */
#include "kernels/cpu_math.h"
#include "kernels/linear/linear.h"
#include "proto/limits.h"

enum {
    HEADER_BYTES = 16,
    ROWS_AT_ONCE =
        WIDE_TILE_ROWS, /* inputs that stay in cache while each weight row is decoded once */
};

static size_t value_bytes(const struct matrix *matrix) {
    return format_value_bytes(matrix->format, matrix->outputs, matrix->inputs);
}

static size_t half_bytes(const struct matrix *matrix) {
    size_t scale_bytes = format_scale_bytes(matrix->format, matrix->outputs, matrix->inputs);
    return HEADER_BYTES + value_bytes(matrix) + round_up(scale_bytes, HEADER_BYTES);
}

size_t matrix_bytes_cpu(const struct matrix *matrix) {
    return half_bytes(matrix) * (matrix->gated ? 2 : 1) * matrix->count;
}

static char *half_at(const struct matrix *matrix, int32_t index, enum matrix_half half) {
    return (char *)matrix->data +
           half_bytes(matrix) * (matrix->gated ? 2 * index + (int32_t)half : index);
}

void matrix_store_cpu(struct device *device, const struct matrix_store_args *args) {
    (void)device;
    const struct matrix_rows *source = &args->source;
    char *half = half_at(args->matrix, args->index, args->half), *values = half + HEADER_BYTES;
    memcpy(half, &source->global_scale, sizeof(float));
    memcpy(values + format_value_bytes(source->format, args->first_output, source->inputs),
           source->values, format_value_bytes(source->format, source->rows, source->inputs));
    size_t scale_bytes = format_scale_bytes(source->format, source->rows, source->inputs);
    if (scale_bytes > 0)
        memcpy(values + value_bytes(args->matrix) +
                   format_scale_bytes(source->format, args->first_output, source->inputs),
               source->scales, scale_bytes);
}

/* Some rows that use one matrix. */
struct row_set {
    int32_t index, count;
    int32_t inputs[ROWS_AT_ONCE], outputs[ROWS_AT_ONCE];
};

static void multiply(const struct product *product, const struct row_set *rows,
                     enum matrix_half half, int32_t output, float *sums) {
    const struct matrix *matrix = product->matrix;
    const char *at = half_at(matrix, rows->index, half);
    struct matrix_rows stored = {matrix->format,    matrix->outputs,
                                 matrix->inputs,    *(const float *)at,
                                 at + HEADER_BYTES, at + HEADER_BYTES + value_bytes(matrix)};
    float weights[MAX_WIDTH];
    matrix_decode_row(&stored, output, weights);
    const float *input = product->input;
    if (product->group_outputs)
        input += (size_t)(output / product->group_outputs) * matrix->inputs;
    for (int32_t r = 0; r < rows->count; r++)
        sums[r] =
            dot(weights, input + (size_t)rows->inputs[r] * product->input_stride, matrix->inputs);
}

/* Unlike fminf and fmaxf, this lets a NaN through. */
static float clamp(float x, float least, float most) {
    return x < least ? least : (x > most ? most : x);
}

static void apply(const struct product *product, const struct row_set *rows, float limit) {
    for (int32_t output = 0; output < product->matrix->outputs; output++) {
        float sums[ROWS_AT_ONCE], ups[ROWS_AT_ONCE];
        multiply(product, rows, HALF_GATE, output, sums);
        if (product->matrix->gated) {
            multiply(product, rows, HALF_UP, output, ups);
            for (int32_t r = 0; r < rows->count; r++)
                sums[r] = silu(clamp(sums[r], -INFINITY, limit)) * clamp(ups[r], -limit, limit);
        }
        float *column = (float *)product->output + output;
        for (int32_t r = 0; r < rows->count; r++)
            column[(size_t)rows->outputs[r] * product->output_stride] = sums[r];
    }
}

static void apply_to_tile(const struct linear_args *args, const struct product *product,
                          struct expert_tile tile) {
    struct row_set rows = {.index = tile.expert, .count = tile.count};
    for (int32_t r = 0; r < tile.count; r++) {
        int32_t row = rows.outputs[r] = tile.first + r;
        rows.inputs[r] =
            args->row_map ? args->row_map[row] / max_i32(args->picks_per_input, 1) : row;
    }
    if (rows.count > 0)
        apply(product, &rows, args->swiglu_limit);
}

static struct expert_tile clipped(const struct linear_args *args, struct expert_tile tile) {
    int32_t first = max_i32(tile.first - args->first_row, 0);
    return (struct expert_tile){
        tile.expert, first, min_i32(tile.first + tile.count - args->first_row, args->rows) - first};
}

void linear_cpu(struct device *device, const struct linear_args *args) {
    (void)device;
    for (int32_t p = 0; p < MAX_PRODUCTS && args->products[p].matrix; p++) {
        const struct product *product = &args->products[p];
        if (args->tiles) {
            for (int32_t t = 0;
                 t < expert_tile_count(args->picks, product->matrix->count, args->tile_rows); t++)
                apply_to_tile(args, product, clipped(args, args->tiles[t]));
            continue;
        }
        for (int32_t first = 0; first < args->rows; first += ROWS_AT_ONCE)
            apply_to_tile(
                args, product,
                (struct expert_tile){0, first, min_i32(ROWS_AT_ONCE, args->rows - first)});
    }
}
