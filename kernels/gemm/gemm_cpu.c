/* The CPU holds a matrix as it was stored: for each member, the global scale, the values, then the
 * scales. EXL3 has a layout of its own. */
#include "base/slice.h"
#include "kernels/device/cpu_math.h"
#include "kernels/gemm/exl3/exl3.h"
#include "kernels/gemm/gemm.h"
#include "proto/model/limits.h"

enum {
    HEADER_BYTES = 16,
    OUTPUTS_AT_ONCE = EXL3_RUN,
    ROWS_AT_ONCE =
        WIDE_TILE_ROWS, /* inputs that stay in cache while each weight row is decoded once */
};

static size_t value_bytes(const struct matrix *matrix) {
    return format_value_bytes(matrix->format, matrix->n, matrix->k);
}

static size_t half_bytes(const struct matrix *matrix) {
    size_t scale_bytes = format_scale_bytes(matrix->format, matrix->n, matrix->k);
    return HEADER_BYTES + value_bytes(matrix) + round_up(scale_bytes, HEADER_BYTES);
}

size_t matrix_bytes_cpu(const struct matrix *matrix) {
    if (matrix->format == FORMAT_EXL3)
        return exl3_layout_of(matrix).bytes;
    return half_bytes(matrix) * matrix_halves(matrix) * matrix->count;
}

static char *half_at(const struct matrix *matrix, int32_t index, enum matrix_half half) {
    return (char *)matrix->data +
           half_bytes(matrix) * (matrix->gated ? 2 * index + (int32_t)half : index);
}

void matrix_store_cpu(struct device *device, const struct matrix_store_args *args) {
    (void)device;
    const struct matrix_rows *source = &args->source;
    if (source->format == FORMAT_EXL3) {
        exl3_store_cpu(args);
        return;
    }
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
    const float *inputs[ROWS_AT_ONCE];
    float *outputs[ROWS_AT_ONCE];
};

static void multiply(const struct gemm_problem *product, const struct row_set *rows,
                     enum matrix_half half, struct slice outputs, float (*sums)[OUTPUTS_AT_ONCE]) {
    const struct matrix *matrix = product->matrix;
    size_t first_input =
        product->group_outputs ? (size_t)(outputs.first / product->group_outputs) * matrix->k : 0;
    const float *inputs[ROWS_AT_ONCE];
    for (int32_t r = 0; r < rows->count; r++)
        inputs[r] = rows->inputs[r] + first_input;
    if (matrix->format == FORMAT_EXL3) {
        exl3_multiply_cpu(matrix, exl3_member_number(matrix, rows->index, half), outputs.first,
                          inputs, rows->count, sums);
        return;
    }
    const char *at = half_at(matrix, rows->index, half);
    struct matrix_rows stored = {.format = matrix->format,
                                 .rows = matrix->n,
                                 .inputs = matrix->k,
                                 .global_scale = *(const float *)at,
                                 .values = at + HEADER_BYTES,
                                 .scales = at + HEADER_BYTES + value_bytes(matrix)};
    for (int32_t n = 0; n < outputs.count; n++) {
        float weights[MAX_WIDTH];
        matrix_decode_row(&stored, outputs.first + n, weights);
        for (int32_t r = 0; r < rows->count; r++)
            sums[r][n] = dot(weights, inputs[r], matrix->k);
    }
}

/* Unlike fminf and fmaxf, this lets a NaN through. */
static float clamp(float x, float least, float most) {
    return x < least ? least : (x > most ? most : x);
}

static float swiglu(float gate, float up, float limit) {
    return silu(clamp(gate, -INFINITY, limit)) * clamp(up, -limit, limit);
}

static void apply(const struct gemm_problem *product, const struct row_set *rows, float limit) {
    const struct matrix *matrix = product->matrix;
    for (int32_t first = 0; first < matrix->n; first += OUTPUTS_AT_ONCE) {
        struct slice outputs = {first, min_i32(OUTPUTS_AT_ONCE, matrix->n - first)};
        float sums[ROWS_AT_ONCE][OUTPUTS_AT_ONCE], ups[ROWS_AT_ONCE][OUTPUTS_AT_ONCE];
        multiply(product, rows, HALF_GATE, outputs, sums);
        if (matrix->gated)
            multiply(product, rows, HALF_UP, outputs, ups);
        for (int32_t r = 0; r < rows->count; r++)
            for (int32_t n = 0; n < outputs.count; n++)
                rows->outputs[r][first + n] =
                    matrix->gated ? swiglu(sums[r][n], ups[r][n], limit) : sums[r][n];
    }
}

static void apply_to_tile(const struct gemm_args *args, const struct gemm_problem *product,
                          struct expert_tile tile) {
    struct row_set rows = {.index = tile.expert, .count = tile.count};
    for (int32_t r = 0; r < tile.count; r++) {
        size_t row = (size_t)tile.first + r;
        size_t source =
            args->row_map ? (size_t)(args->row_map[row] / max_i32(args->picks_per_input, 1)) : row;
        rows.inputs[r] = (const float *)product->input + source * product->input_stride;
        rows.outputs[r] = (float *)product->output + row * product->output_stride;
    }
    if (rows.count > 0)
        apply(product, &rows, args->swiglu_limit);
}

static struct expert_tile clipped(const struct gemm_args *args, struct expert_tile tile) {
    int32_t first = max_i32(tile.first - args->first_row, 0);
    return (struct expert_tile){
        tile.expert, first, min_i32(tile.first + tile.count - args->first_row, args->m) - first};
}

void gemm_cpu(struct device *device, const struct gemm_args *args) {
    (void)device;
    for (int32_t p = 0; p < MAX_GEMM_PROBLEMS && args->problems[p].matrix; p++) {
        const struct gemm_problem *product = &args->problems[p];
        if (args->tiles) {
            for (int32_t t = 0;
                 t < expert_tile_count(args->picks, product->matrix->count, args->tile_rows); t++)
                apply_to_tile(args, product, clipped(args, args->tiles[t]));
            continue;
        }
        for (int32_t first = 0; first < args->m; first += ROWS_AT_ONCE)
            apply_to_tile(args, product,
                          (struct expert_tile){0, first, min_i32(ROWS_AT_ONCE, args->m - first)});
    }
}
