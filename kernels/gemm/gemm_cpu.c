/* The CPU holds a matrix as it was stored: for each member, the global scale, the values, then the
 * scales. EXL3 has a layout of its own. */
#include "base/alloc.h"
#include "base/slice.h"
#include "kernels/device/cpu_math.h"
#include "kernels/device/device.h"
#include "kernels/gemm/exl3/exl3.h"

/* ROWS_AT_ONCE input rows stay in cache while each weight row is decoded once. */
enum { HEADER_BYTES = 16, OUTPUTS_AT_ONCE = EXL3_RUN, ROWS_AT_ONCE = WIDE_TILE_ROWS };
_Static_assert((int)OUTPUTS_AT_ONCE == RUN_VALUES, "outputs are quantised a run at a time");

static size_t value_bytes(const struct matrix *matrix) {
    return format_value_bytes(matrix->format, matrix_stored_outputs(matrix), matrix->k);
}

static size_t half_bytes(const struct matrix *matrix) {
    size_t scale_bytes =
        format_scale_bytes(matrix->format, matrix_stored_outputs(matrix), matrix->k);
    return HEADER_BYTES + value_bytes(matrix) + round_up(scale_bytes, HEADER_BYTES);
}

size_t matrix_bytes_cpu(const struct matrix *matrix) {
    if (matrix->format == FORMAT_EXL3)
        return exl3_layout_of(matrix).bytes;
    return half_bytes(matrix) * matrix_halves(matrix) * matrix->count;
}

static char *half_at(const struct matrix *matrix, int32_t index, enum matrix_half half) {
    return (char *)matrix->data + half_bytes(matrix) * matrix_member(matrix, index, half);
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

/* `rows` has where the input of each of the tile's rows begins. */
static void multiply(const struct gemm_args *args, const struct gemm_problem *problem,
                     struct expert_tile tile, const float *const *rows, enum matrix_half half,
                     struct slice outputs, float (*sums)[OUTPUTS_AT_ONCE]) {
    const struct matrix *matrix = problem->matrix;
    size_t group = problem->group_outputs ? outputs.first / problem->group_outputs : 0;
    const float *inputs[ROWS_AT_ONCE];
    for (int32_t r = 0; r < tile.count; r++)
        inputs[r] = rows[r] + group * matrix->k;
    if (matrix->format == FORMAT_EXL3) {
        exl3_multiply_cpu(matrix, matrix_member(matrix, tile.expert, half), outputs.first, inputs,
                          tile.count, args->rotated_input, sums);
        return;
    }
    const char *at = half_at(matrix, tile.expert, half);
    struct matrix_rows stored = {.format = matrix->format,
                                 .rows = matrix_stored_outputs(matrix),
                                 .inputs = matrix->k,
                                 .global_scale = *(const float *)at,
                                 .values = at + HEADER_BYTES,
                                 .scales = at + HEADER_BYTES + value_bytes(matrix)};
    for (int32_t n = 0; n < outputs.count; n++) {
        float weights[MAX_WIDTH];
        matrix_decode_row(&stored, matrix->outputs_before + outputs.first + n, weights);
        for (int32_t r = 0; r < tile.count; r++)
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

/* Quantised rows are decoded into memory that the caller frees. For others the result is NULL. */
static float *find_rows(const struct gemm_args *args, const struct gemm_problem *problem,
                        struct expert_tile tile, const float **rows) {
    const struct matrix *matrix = problem->matrix;
    size_t k = matrix->k;
    float *decoded = matrix->quantised_inputs ? allocate(tile.count * k, sizeof *decoded) : NULL;
    for (int32_t r = 0, row = tile.first; r < tile.count; r++, row++) {
        size_t source =
            args->row_map ? args->row_map[row] / max_i32(args->picks_per_input, 1) : row;
        size_t first = source * problem->input_stride;
        rows[r] = decoded ? decoded + r * k : (const float *)problem->input + first;
        if (decoded)
            runs_decode(run_type_for(matrix->format), (const char *)problem->input + first,
                        matrix->k / RUN_VALUES, decoded + r * k);
    }
    return decoded;
}

/* The outputs of one row become one run, if the call makes runs. */
static void store_outputs(const struct gemm_args *args, const struct gemm_problem *problem,
                          size_t row, struct slice outputs, const float *values) {
    size_t first = outputs.first, row_start = row * problem->output_stride;
    if (dtype_has_runs(args->run_type))
        runs_encode(args->run_type, values, 1,
                    (char *)problem->output + row_start + first / RUN_VALUES * RUN_BYTES);
    else
        memcpy((float *)problem->output + row_start + first, values,
               outputs.count * sizeof *values);
}

static void apply(const struct gemm_args *args, const struct gemm_problem *problem,
                  struct expert_tile tile) {
    const struct matrix *matrix = problem->matrix;
    if (tile.count <= 0)
        return;
    const float *rows[ROWS_AT_ONCE];
    float *decoded = find_rows(args, problem, tile, rows);
    for (int32_t first = 0; first < matrix->n; first += OUTPUTS_AT_ONCE) {
        struct slice outputs = {first, min_i32(OUTPUTS_AT_ONCE, matrix->n - first)};
        float sums[ROWS_AT_ONCE][OUTPUTS_AT_ONCE], ups[ROWS_AT_ONCE][OUTPUTS_AT_ONCE];
        multiply(args, problem, tile, rows, HALF_GATE, outputs, sums);
        if (matrix->gated)
            multiply(args, problem, tile, rows, HALF_UP, outputs, ups);
        for (int32_t r = 0; r < tile.count; r++) {
            for (int32_t n = 0; matrix->gated && n < outputs.count; n++)
                sums[r][n] = swiglu(sums[r][n], ups[r][n], args->swiglu_limit);
            if (args->rotate_for)
                exl3_rotate_run_cpu(sums[r], sums[r],
                                    exl3_suh(args->rotate_for, tile.expert) + args->rotate_from +
                                        first);
            store_outputs(args, problem, tile.first + r, outputs, sums[r]);
        }
    }
    free(decoded);
}

static void multiply_problems(const struct gemm_args *args) {
    for (int32_t p = 0; p < MAX_GEMM_PROBLEMS && args->problems[p].matrix; p++) {
        const struct gemm_problem *problem = &args->problems[p];
        int32_t count =
            args->tiles ? expert_tile_count(args->picks, problem->matrix->count, args->tile_rows)
                        : ceil_div(args->m, ROWS_AT_ONCE);
        for (int32_t t = 0; t < count; t++) {
            struct expert_tile dense = {0, args->first_row + t * ROWS_AT_ONCE, ROWS_AT_ONCE};
            struct expert_tile tile = args->tiles ? args->tiles[t] : dense;
            apply(args, problem, clip_tile(tile, args->first_row, args->m));
        }
    }
}

/* The reference joins the shards first, which a GPU must not spend time on. */
static void multiply_joined(struct device *device, const struct gemm_args *args) {
    struct gemm_args whole = *args;
    int32_t k = args->problems[0].matrix->k;
    float *joined = allocate((size_t)args->m * k, sizeof *joined);
    struct assemble_args join = {args->input_shards, joined, args->m};
    assemble_cpu(device, &join);
    whole.problems[0].input = joined;
    whole.problems[0].input_stride =
        args->problems[0].matrix->quantised_inputs ? k / RUN_VALUES * RUN_BYTES : k;
    multiply_problems(&whole);
    free(joined);
}

void gemm_cpu(struct device *device, const struct gemm_args *args) {
    if (args->input_shards.ranks > 0)
        multiply_joined(device, args);
    else
        multiply_problems(args);
}
