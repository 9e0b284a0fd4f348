/* These test GEMMs with quantised inputs. */
#include "kernels/testing/matrices.h"
#include "kernels/testing/shards.h"

static const enum matrix_format FORMATS[] = {FORMAT_FP8, FORMAT_MXFP8, FORMAT_NVFP4};

/* A matrix that takes quantised inputs, and some rows of those. */
struct operands {
    struct matrix_rows sources[2];
    struct matrix matrix;
    void *input;
    int32_t rows, row_bytes;
};

/* Runs and groups differ in size, so that each has a scale of its own. */
static void *random_runs(struct rig *rig, enum matrix_format format, int32_t rows, int32_t k) {
    size_t count = (size_t)rows * k;
    float *values = host_normals(rig, count, 1);
    for (size_t i = 0; i < count; i++)
        values[i] /= (float)(1 << (i / RUN_VALUES * 3 % 7 + i / MXFP8_GROUP % 3));
    void *runs = poisoned(rig, count / RUN_VALUES * RUN_BYTES);
    const void *input = put_elements(rig, values, count);
    PERFORM(rig, quantise, input, .output = runs, .rows = rows, .runs = k / RUN_VALUES,
            .input_stride = k, .input_type = rig->device.activation_type,
            .output_type = run_type_for(format));
    return runs;
}

struct shape {
    int32_t rows, outputs, inputs;
    bool gated;
};

static struct operands random_operands(struct rig *rig, enum matrix_format format, struct shape s) {
    struct operands made = {.rows = s.rows, .row_bytes = s.inputs / RUN_VALUES * RUN_BYTES};
    reseed(rig, s.outputs);
    for (int half = 0; half <= s.gated; half++)
        made.sources[half] = random_rows(rig, format, s.outputs, s.inputs);
    made.matrix = put_matrix_for(rig, made.sources, 1, s.gated, (struct slice){0, s.outputs}, true);
    made.input = random_runs(rig, format, s.rows, s.inputs);
    return made;
}

static const float SWIGLU_LIMIT = 1.5F;

/* Makes the call, which has one problem, into a fresh output, and returns that. */
static float *output_of(struct rig *rig, struct gemm_args args) {
    struct gemm_problem *problem = args.problems;
    size_t count = (size_t)args.m * problem->matrix->n;
    problem->output = problem->float_output ? poisoned(rig, count * sizeof(float))
                                            : poisoned_elements(rig, count);
    problem->output_stride = problem->matrix->n;
    args.swiglu_limit = SWIGLU_LIMIT;
    assert_ok(device_finish(&rig->device));
    rig->device.ops->gemm(&rig->device, &args);
    assert_ok(device_finish(&rig->device));
    return problem->float_output ? get_bytes(rig, problem->output, count * sizeof(float))
                                 : get_elements(rig, problem->output, count);
}

/* Makes a gated call for each kind of run, and compares that with its plain output. */
static void check_output_runs(struct rig *rig, struct gemm_args args) {
    const float *plain = output_of(rig, args);
    struct gemm_problem *problem = args.problems;
    problem->output_stride = problem->matrix->n / RUN_VALUES * RUN_BYTES;
    args.swiglu_limit = SWIGLU_LIMIT;
    for (args.run_type = DTYPE_MXFP8; args.run_type <= DTYPE_NVFP4_PAIR; args.run_type++) {
        problem->output = poisoned(rig, (size_t)args.m * problem->output_stride);
        assert_ok(device_finish(&rig->device));
        rig->device.ops->gemm(&rig->device, &args);
        assert_ok(device_finish(&rig->device));
        assert_runs_of(rig, args.run_type, problem->output, plain,
                       (size_t)args.m * problem->matrix->n);
    }
}

/* Float32 outputs show differences that rounding would hide. */
static struct gemm_args call_of(const struct operands *operands) {
    return (struct gemm_args){{{&operands->matrix, operands->input, operands->row_bytes,
                                .float_output = !operands->matrix.gated}},
                              .m = operands->rows};
}

KERNEL_TEST(scaled_gemm_multiplies_the_values_of_its_input, ON_CPU) {
    struct shape shape = {3, 24, 256, false};
    for (size_t i = 0; i < COUNT_OF(FORMATS); i++) {
        struct operands operands = random_operands(rig, FORMATS[i], shape);
        struct matrix plain = operands.matrix;
        plain.quantised_inputs = false;
        float *values = host_zeros(rig, (size_t)shape.rows * shape.inputs, sizeof *values);
        runs_decode(run_type_for(FORMATS[i]), operands.input,
                    shape.rows * shape.inputs / RUN_VALUES, values);
        assert_same_floats(
            output_of(rig, call_of(&operands)),
            output_of(rig, (struct gemm_args){{{&plain, values, .input_stride = shape.inputs}},
                                              .m = shape.rows}),
            (size_t)shape.rows * shape.outputs);
    }
}

/* No operand is rounded, so the float32 sums differ only in their order. */
KERNEL_TEST(scaled_gemm_matches_the_reference, ON_CUDA) {
    static const struct shape SHAPES[] = {{1, 40, 128, false},    {8, 37, 1152, false},
                                          {5, 72, 640, true},     {33, 200, 384, false},
                                          {200, 600, 896, false}, {131, 296, 512, true}};
    for (size_t i = 0; i < COUNT_OF(FORMATS) * COUNT_OF(SHAPES) * 2; i++) {
        struct shape shape = SHAPES[i / 2 % COUNT_OF(SHAPES)];
        enum matrix_format format = FORMATS[i / 2 / COUNT_OF(SHAPES)];
        struct operands own = random_operands(rig, format, shape),
                        theirs = random_operands(rig->reference, format, shape);
        disguise(rig, i % 2 * 2);
        assert_rows_near(output_of(rig, call_of(&own)), output_of(rig->reference, call_of(&theirs)),
                         shape.rows, shape.outputs, shape.gated ? BF16_TOLERANCE : 1e-5);
    }
}

/* With the disguises, these reach both tilings, in blocks that take one tile or many. */
KERNEL_TEST(scaled_gemm_gives_any_rows_and_slice_the_same_bits, ON_BOTH) {
    static const struct slice ROWS[] = {{7, 1}, {3, 8}, {64, 31}, {1, 130}};
    struct shape shape = {200, rig->device.kind == DEVICE_CPU ? 128 : 1000, 640, false};
    for (size_t i = 0; i < COUNT_OF(FORMATS); i++) {
        struct operands all = random_operands(rig, FORMATS[i], shape);
        disguise(rig, 2);
        const float *whole = output_of(rig, call_of(&all));
        for (size_t j = 0; j < COUNT_OF(ROWS); j++) {
            struct operands part = all;
            part.matrix = matrix_slice(&all.matrix, 64, j % 2 ? shape.outputs - 64 : 24);
            part.input = (char *)all.input + (size_t)ROWS[j].first * all.row_bytes;
            part.rows = ROWS[j].count;
            disguise(rig, i + j);
            const float *actual = output_of(rig, call_of(&part));
            for (size_t r = 0; r < (size_t)part.rows; r++)
                assert_same_floats(actual + r * part.matrix.n,
                                   whole + (ROWS[j].first + r) * shape.outputs + 64, part.matrix.n);
        }
    }
}

/* Where K is one run, a tile's first stage is also the one that its outputs meet in. */
KERNEL_TEST(scaled_gemm_quantises_its_output_as_quantise_does, ON_BOTH) {
    static const struct shape SHAPES[] = {
        {1, 128, 256, true}, {37, 256, 128, true}, {383, 640, 512, true}};
    size_t shapes = COUNT_OF(SHAPES) - (rig->device.kind == DEVICE_CPU);
    for (size_t i = 0; i < COUNT_OF(FORMATS) * shapes * 2; i++) {
        struct operands operands =
            random_operands(rig, FORMATS[i / 2 / shapes], SHAPES[i / 2 % shapes]);
        disguise(rig, i % 2 * 2);
        check_output_runs(rig, call_of(&operands));
    }
}

KERNEL_TEST(scaled_gemm_reads_and_digests_shards, ON_BOTH) {
    static const int32_t ROWS[] = {1, 30, 130};
    for (size_t i = 0; i < COUNT_OF(FORMATS) * COUNT_OF(ROWS); i++) {
        struct shape shape = {ROWS[i % 3], rig->device.kind == DEVICE_CPU ? 16 : 520, 640, i % 2};
        struct operands operands = random_operands(rig, FORMATS[i / 3], shape);
        struct gemm_args sharded = call_of(&operands);
        struct gathered cut = {
            .bounds = {0, 2 * RUN_BYTES, 2 * RUN_BYTES, 3 * RUN_BYTES, 5 * RUN_BYTES},
            .ranks = 4,
            .digest = zeroed(rig, sizeof(uint64_t))};
        sharded.input_shards =
            put_shards(rig, get_bytes(rig, operands.input, (size_t)shape.rows * operands.row_bytes),
                       shape.rows, cut);
        sharded.problems[0].input = NULL;
        disguise(rig, 2);
        assert_same_floats(output_of(rig, sharded), output_of(rig, call_of(&operands)),
                           (size_t)shape.rows * shape.outputs);
        assert_digested(rig, sharded.input_shards, shape.rows);
    }
}

enum {
    EXPERTS = 3,
    EXPERT_INPUTS = 384,
    EXPERT_ROW_BYTES = EXPERT_INPUTS / RUN_VALUES * RUN_BYTES
};

/* The call begins inside the first tile, as a later microbatch does, and takes its rows backwards.
 */
static void check_experts(struct rig *rig, enum matrix_format format, int32_t height, bool gated,
                          int32_t width) {
    enum { SKIPPED = 2 };
    struct slice outputs = {0, width};
    int32_t picks = 2 * height, rows = picks - SKIPPED;
    struct matrix_rows sources[2 * EXPERTS];
    for (size_t i = 0; i < COUNT_OF(sources); i++)
        sources[i] = random_rows(rig, format, outputs.count, EXPERT_INPUTS);
    struct matrix experts = put_matrix_for(rig, sources, EXPERTS, gated, outputs, true);
    int32_t count = expert_tile_count(picks, EXPERTS, height);
    struct expert_tile *tiles = host_zeros(rig, count, sizeof *tiles);
    tiles[0] = (struct expert_tile){0, 0, height - 3};
    tiles[1] = (struct expert_tile){1, height - 3, height};
    tiles[2] = (struct expert_tile){2, picks - 3, 3};
    int32_t *map = host_zeros(rig, rows, sizeof *map);
    for (int32_t r = 0; r < rows; r++)
        map[r] = rows - 1 - r;
    const void *input = random_runs(rig, format, rows, EXPERT_INPUTS);
    struct gemm_args dense = {{{&experts, input, .input_stride = EXPERT_ROW_BYTES}},
                              .m = rows,
                              .row_map = put_bytes(rig, map, rows * sizeof *map),
                              .picks_per_input = 2},
                     grouped = dense;
    grouped.tiles = put_bytes(rig, tiles, count * sizeof *tiles);
    grouped.picks = picks;
    grouped.tile_rows = height;
    grouped.first_row = SKIPPED;
    if (gated && width % RUN_VALUES == 0)
        check_output_runs(rig, grouped);
    const float *actual = output_of(rig, grouped);
    for (size_t expert = 0; expert < EXPERTS; expert++) {
        struct matrix alone =
            put_matrix_for(rig, &sources[gated ? 2 * expert : expert], 1, gated, outputs, true);
        struct expert_tile own = clip_tile(tiles[expert], SKIPPED, rows);
        size_t first = (size_t)own.first * outputs.count;
        dense.problems[0].matrix = &alone;
        assert_same_floats(actual + first, output_of(rig, dense) + first,
                           (size_t)own.count * outputs.count);
    }
}

KERNEL_TEST(scaled_gemm_gives_experts_the_bits_of_dense_products, ON_BOTH) {
    bool on_cpu = rig->device.kind == DEVICE_CPU;
    size_t disguises = on_cpu ? 1 : DISGUISES;
    for (size_t i = 0; i < 2 * COUNT_OF(FORMATS) * disguises; i++) {
        disguise(rig, i / 6);
        int32_t height = i % 2 ? WIDE_TILE_ROWS : NARROW_TILE_ROWS;
        bool gated = i % 4 < 2;
        /* The first width ends inside a panel, and the second is whole runs. */
        check_experts(rig, FORMATS[i % 3], height, gated, on_cpu ? 16 : 552);
        if (gated)
            check_experts(rig, FORMATS[i % 3], height, gated, on_cpu ? 128 : 512);
        release_all(rig);
    }
}
