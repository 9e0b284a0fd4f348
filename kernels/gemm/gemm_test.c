#include "kernels/testing/matrices.h"

static const enum matrix_format FORMATS[] = {FORMAT_BF16, FORMAT_FP8, FORMAT_NVFP4, FORMAT_MXFP8,
                                             FORMAT_EXL3, FORMAT_F16, FORMAT_F32};
enum { PACKED_FORMATS = 5 };
static const float LIMIT = 1.5F;

struct problem {
    enum matrix_format format;
    int32_t rows, outputs, inputs;
    bool gated, float_output;
};

static int32_t fitted(enum matrix_format format, int32_t outputs) {
    return format == FORMAT_EXL3 ? (int32_t)round_up(outputs, EXL3_RUN) : outputs;
}

/* The same seed gives the same weights and rows, of which `rows` and `outputs` are computed. */
static float *multiply(struct rig *rig, struct problem problem, struct slice rows,
                       struct slice outputs) {
    reseed(rig, problem.outputs);
    struct matrix_rows sources[2];
    for (int half = 0; half <= problem.gated; half++)
        sources[half] = random_rows(rig, problem.format, problem.outputs, problem.inputs);
    float *input = host_normals(rig, (size_t)problem.rows * problem.inputs, 1);
    struct matrix matrix = put_matrix(rig, sources, 1, problem.gated, outputs);
    size_t count = (size_t)rows.count * outputs.count;
    void *output =
        problem.float_output ? poisoned(rig, count * sizeof(float)) : poisoned_elements(rig, count);
    void *elements = put_elements(rig, input + (size_t)rows.first * problem.inputs,
                                  (size_t)rows.count * problem.inputs);
    PERFORM(rig, gemm,
            {{&matrix, elements, problem.inputs, output, outputs.count, problem.float_output, 0}},
            .m = rows.count, .swiglu_limit = LIMIT);
    return problem.float_output ? get_bytes(rig, output, count * sizeof(float))
                                : get_elements(rig, output, count);
}

static float *multiply_all(struct rig *rig, struct problem problem) {
    return multiply(rig, problem, (struct slice){0, problem.rows},
                    (struct slice){0, problem.outputs});
}

static double exact_product(const struct matrix_rows *source, int32_t output, const float *input) {
    float weights[MAX_HIDDEN];
    matrix_decode_row(source, output, weights);
    double sum = 0;
    for (int32_t k = 0; k < source->inputs; k++)
        sum += (double)weights[k] * input[k];
    return sum;
}

KERNEL_TEST(gemm_clamps_the_gate_above_and_up_on_both_sides, ON_CPU) {
    enum { OUTPUTS = 200, INPUTS = 256 };
    float *actual =
        multiply_all(rig, (struct problem){FORMAT_NVFP4, 1, OUTPUTS, INPUTS, true, false});
    reseed(rig, OUTPUTS);
    struct matrix_rows gates = random_rows(rig, FORMAT_NVFP4, OUTPUTS, INPUTS);
    struct matrix_rows ups = random_rows(rig, FORMAT_NVFP4, OUTPUTS, INPUTS);
    float *input = host_normals(rig, INPUTS, 1), expected[OUTPUTS];
    int32_t clamped = 0;
    for (int32_t output = 0; output < OUTPUTS; output++) {
        double gate = fmin(exact_product(&gates, output, input), LIMIT),
               up = exact_product(&ups, output, input);
        expected[output] = (float)(gate / (1 + exp(-gate)) * fmax(fmin(up, LIMIT), -LIMIT));
        clamped += gate == LIMIT && fabs(up) > LIMIT;
    }
    assert_true(clamped > 0);
    assert_rows_near(actual, expected, 1, OUTPUTS, 1e-5);
}

/* CUDA rounds FP8's weights to bf16, and EXL3's rotated inputs to float16. */
static double tolerance(struct problem problem) {
    if (!problem.float_output || problem.format == FORMAT_FP8)
        return BF16_TOLERANCE;
    return problem.format == FORMAT_EXL3 ? 0x1p-11 : 1e-5;
}

KERNEL_TEST(gemm_matches_the_reference, ON_CUDA) {
    static const struct problem PROBLEMS[] = {
        {0, 1, 40, 128, false, false},      {0, 8, 37, 1152, false, true},
        {0, 5, 72, 640, true, false},       {0, 9, 200, 384, false, false},
        {0, 33, 88, 384, true, false},      {0, 70, 21, 256, false, true},
        {0, 130, 3000, 128, false, false},  {0, 300, 2904, 256, true, false},
        {0, 1000, 4000, 128, false, false}, {0, 30, 5000, 128, false, false},
        {0, 3, 40, 4608, false, false},     {0, 19, 136, 2048, true, false},
    };
    for (size_t i = 0; i < COUNT_OF(FORMATS) * COUNT_OF(PROBLEMS); i++) {
        struct problem problem = PROBLEMS[i % COUNT_OF(PROBLEMS)];
        problem.format = FORMATS[i / COUNT_OF(PROBLEMS)];
        problem.outputs = fitted(problem.format, problem.outputs);
        assert_rows_near(multiply_all(rig, problem), multiply_all(rig->reference, problem),
                         problem.rows, problem.outputs, tolerance(problem));
    }
}

/* The slices reach every tiling. Float32 outputs show differences that rounding would hide. */
KERNEL_TEST(gemm_gives_any_slice_the_same_bits, ON_BOTH) {
    static const struct slice ROWS[] = {{7, 1}, {3, 8}, {100, 16}, {64, 31}, {1, 130}};
    for (size_t i = 0; i < 2 * (size_t)PACKED_FORMATS; i++) {
        enum matrix_format format = FORMATS[i / 2];
        int32_t width = rig->device.kind == DEVICE_CPU ? 120 : (rig->thorough ? 12296 : 4600);
        width = fitted(format, format == FORMAT_EXL3 ? width + EXL3_RUN : width);
        struct problem problem = {format, 300, width, rig->thorough ? 1152 : 128, i % 2, !(i % 2)};
        disguise(rig, i);
        float *whole = multiply_all(rig, problem);
        for (size_t j = 0; j < COUNT_OF(ROWS); j++) {
            struct slice outputs = {fitted(format, 16 * (int32_t)j),
                                    fitted(format, j % 2 ? 24 : width / 24 * 16)};
            outputs.count = min_i32(outputs.count, width - outputs.first);
            disguise(rig, i + j + 1);
            float *part = multiply(rig, problem, ROWS[j], outputs);
            for (size_t r = 0; r < (size_t)ROWS[j].count; r++)
                assert_same_floats(part + r * outputs.count,
                                   whole + (ROWS[j].first + r) * width + outputs.first,
                                   outputs.count);
        }
    }
}

/* The first GEMM is long, and the third reads what the second wrote beside it. */
KERNEL_TEST(gemm_runs_beside_another_and_holds_back_the_next, ON_CUDA) {
    enum { DEEP = 8192, WIDTH = 512, ROWS = 3 };
    struct matrix_rows deep = random_rows(rig, FORMAT_BF16, WIDTH / 2, DEEP),
                       shallow = random_rows(rig, FORMAT_BF16, WIDTH / 2, WIDTH);
    struct matrix slow = put_matrix(rig, &deep, 1, false, (struct slice){0, WIDTH / 2}),
                  quick = put_matrix(rig, &shallow, 1, false, (struct slice){0, WIDTH / 2});
    const void *input = random_elements(rig, (size_t)ROWS * DEEP, 1);
    float *results[2];
    for (int beside = 0; beside < 2; beside++) {
        void *halves = poisoned_elements(rig, (size_t)ROWS * WIDTH),
             *output = poisoned_elements(rig, ROWS * WIDTH / 2);
        const struct gemm_problem problems[] = {
            {&slow, input, DEEP, halves, WIDTH, false, 0},
            {&quick, input, DEEP, element_at(rig, halves, WIDTH / 2), WIDTH, false, 0},
            {&quick, halves, WIDTH, output, WIDTH / 2, false, 0}};
        assert_ok(device_finish(&rig->device));
        for (int i = 0; i < 3; i++) {
            rig->device.launch_order =
                (struct launch_order){.start = beside && i == 1 ? START_BESIDE : START_EARLY};
            rig->device.ops->gemm(&rig->device, &(struct gemm_args){{problems[i]}, .m = ROWS});
        }
        results[beside] = get_elements(rig, output, ROWS * WIDTH / 2);
    }
    assert_same_floats(results[1], results[0], ROWS * WIDTH / 2);
}

/* The first wave of tiles lies before the call's rows, and a slow GEMM writes its input. */
KERNEL_TEST(gemm_waits_for_its_input_when_it_skips_tiles, ON_CUDA) {
    enum { DEEP = 16384, WIDTH = 128, TILES = 16, SKIPPED = 8, ROWS = TILES - SKIPPED };
    struct matrix_rows deep = random_rows(rig, FORMAT_BF16, WIDTH, DEEP), sources[TILES];
    struct expert_tile tiles[TILES];
    for (int32_t i = 0; i < TILES; i++) {
        sources[i] = random_rows(rig, FORMAT_NVFP4, WIDTH, WIDTH);
        tiles[i] = (struct expert_tile){i, i, 1};
    }
    struct matrix slow = put_matrix(rig, &deep, 1, false, (struct slice){0, WIDTH}),
                  experts = put_matrix(rig, sources, TILES, false, (struct slice){0, WIDTH});
    const void *input = random_elements(rig, (size_t)ROWS * DEEP, 1);
    const struct expert_tile *sorted = put_bytes(rig, tiles, sizeof tiles);
    disguise(rig, 2);
    float *results[2];
    for (int early = 0; early < 2; early++) {
        void *middle = poisoned_elements(rig, (size_t)ROWS * WIDTH),
             *output = poisoned_elements(rig, (size_t)ROWS * WIDTH);
        assert_ok(device_finish(&rig->device));
        rig->device.launch_order.releases_early = early;
        rig->device.ops->gemm(
            &rig->device,
            &(struct gemm_args){{{&slow, input, DEEP, middle, WIDTH, false, 0}}, .m = ROWS});
        rig->device.launch_order.releases_early = false;
        if (!early)
            assert_ok(device_finish(&rig->device));
        rig->device.ops->gemm(
            &rig->device, &(struct gemm_args){{{&experts, middle, WIDTH, output, WIDTH, false, 0}},
                                              .m = ROWS,
                                              .tiles = sorted,
                                              .picks = TILES,
                                              .tile_rows = WIDE_TILE_ROWS,
                                              .first_row = SKIPPED});
        results[early] = get_elements(rig, output, (size_t)ROWS * WIDTH);
    }
    assert_same_floats(results[1], results[0], (size_t)ROWS * WIDTH);
}

/* A few rows take serial split-K, with long splits or short, and many take tiles. */
KERNEL_TEST(gemm_relays_with_the_bits_of_tiles, ON_CUDA) {
    static const struct slice ROWS[] = {{7, 1}, {20, 11}}, OUTPUTS[] = {{16, 40}, {0, 264}};
    for (size_t i = 0; FORMATS[i / 2] != FORMAT_EXL3; i++) {
        struct problem problem = {FORMATS[i / 2], 40, 264, 4608, i % 2, !(i % 2)};
        disguise(rig, 2);
        float *whole = multiply_all(rig, problem);
        for (size_t j = 0; j < COUNT_OF(ROWS); j++) {
            disguise(rig, j);
            float *part = multiply(rig, problem, ROWS[j], OUTPUTS[j]);
            for (size_t r = 0; r < (size_t)ROWS[j].count; r++)
                assert_same_floats(part + r * OUTPUTS[j].count,
                                   whole + (ROWS[j].first + r) * problem.outputs + OUTPUTS[j].first,
                                   OUTPUTS[j].count);
        }
    }
}

enum { HEADS = 3, HEAD_OUTPUTS = 256, TOGETHER = 40 + 24 + 8 + 128 + 2 * HEADS * HEAD_OUTPUTS };

/* Every packing in one call, each into its own columns, the last two with a matrix for each head.
 */
static float *multiply_together(struct rig *rig, int32_t rows, const int32_t *row_map) {
    enum { INPUTS = 128, STRIDE = HEADS * INPUTS };
    static const struct {
        enum matrix_format format;
        int32_t outputs, group_outputs;
    } PROBLEMS[MAX_GEMM_PROBLEMS] = {{FORMAT_BF16, 40, 0},
                                     {FORMAT_FP8, 24, 0},
                                     {FORMAT_MXFP8, 8, 0},
                                     {FORMAT_EXL3, 128, 0},
                                     {FORMAT_NVFP4, HEADS * HEAD_OUTPUTS, HEAD_OUTPUTS},
                                     {FORMAT_EXL3, HEADS * HEAD_OUTPUTS, HEAD_OUTPUTS}};
    reseed(rig, rows);
    struct matrix matrices[MAX_GEMM_PROBLEMS];
    struct gemm_args args = {
        .m = rows, .row_map = row_map ? put_bytes(rig, row_map, rows * sizeof *row_map) : NULL};
    void *input = random_elements(rig, (size_t)200 * STRIDE, 1),
         *output = poisoned_elements(rig, (size_t)rows * TOGETHER);
    for (int32_t p = 0, column = 0; p < MAX_GEMM_PROBLEMS; column += PROBLEMS[p++].outputs) {
        struct matrix_rows source =
            random_rows(rig, PROBLEMS[p].format, PROBLEMS[p].outputs, INPUTS);
        matrices[p] = put_matrix(rig, &source, 1, false, (struct slice){0, source.rows});
        args.problems[p] = (struct gemm_problem){&matrices[p],
                                                 input,
                                                 STRIDE,
                                                 element_at(rig, output, column),
                                                 TOGETHER,
                                                 false,
                                                 PROBLEMS[p].group_outputs};
    }
    rig->device.ops->gemm(&rig->device, &args);
    assert_ok(device_finish(&rig->device));
    return get_elements(rig, output, (size_t)rows * TOGETHER);
}

KERNEL_TEST(gemm_runs_several_products_heads_and_mapped_rows, ON_CUDA) {
    static const int32_t MAP[] = {199, 0, 17, 17, 64}, ROWS[] = {0, 2, 20, 200};
    for (size_t i = 0; i < COUNT_OF(ROWS); i++)
        assert_rows_near(multiply_together(rig, ROWS[i], NULL),
                         multiply_together(rig->reference, ROWS[i], NULL), ROWS[i], TOGETHER,
                         BF16_TOLERANCE);
    assert_rows_near(multiply_together(rig, 5, MAP), multiply_together(rig->reference, 5, MAP), 5,
                     TOGETHER, BF16_TOLERANCE);
}

/* The first GEMM is slow, and writes the input of a call with a quantised matrix and a plain one.
 * As the disguises change, those two share a kernel or run side by side. */
KERNEL_TEST(gemm_gives_mixed_formats_the_bits_of_separate_calls, ON_CUDA) {
    enum { DEEP = 8192, INPUTS = 1024, OUTPUTS = 328, ROWS = 3, COUNT = ROWS * OUTPUTS };
    struct matrix_rows deep = random_rows(rig, FORMAT_BF16, INPUTS, DEEP);
    struct matrix slow = put_matrix(rig, &deep, 1, false, (struct slice){0, INPUTS});
    const void *input = random_elements(rig, (size_t)ROWS * DEEP, 1);
    for (size_t i = 0; i < (size_t)3 * DISGUISES; i++) {
        void *middle = poisoned_elements(rig, (size_t)ROWS * INPUTS);
        struct matrix matrices[2];
        struct gemm_args mixed = {.m = ROWS};
        for (size_t p = 0; p < 2; p++) {
            struct matrix_rows source =
                random_rows(rig, p ? FORMAT_BF16 : FORMATS[1 + i % 3], OUTPUTS, INPUTS);
            matrices[p] = put_matrix(rig, &source, 1, false, (struct slice){0, OUTPUTS});
            mixed.problems[p] = (struct gemm_problem){
                &matrices[p], middle, INPUTS, poisoned_elements(rig, COUNT), OUTPUTS, false, 0};
        }
        disguise(rig, i / 3);
        assert_ok(device_finish(&rig->device));
        rig->device.ops->gemm(
            &rig->device,
            &(struct gemm_args){{{&slow, input, DEEP, middle, INPUTS, false, 0}}, .m = ROWS});
        rig->device.ops->gemm(&rig->device, &mixed);
        for (struct gemm_problem *p = mixed.problems; p < mixed.problems + 2; p++) {
            const float *together = get_elements(rig, p->output, COUNT);
            p->output = poisoned_elements(rig, COUNT);
            PERFORM(rig, gemm, {*p}, .m = ROWS);
            assert_same_floats(together, get_elements(rig, p->output, COUNT), COUNT);
        }
    }
}

enum { EXPERTS = 6, PICKS = 3 };

/* Picks are drawn from the first `busy` experts, so some rows have one twice and others idle. Each
 * expert's rows must get the bits that a dense GEMM with its matrix gives. */
static void check_experts(struct rig *rig, struct problem problem, int32_t busy,
                          int32_t tile_rows) {
    struct matrix_rows sources[2 * EXPERTS];
    for (size_t i = 0; i < COUNT_OF(sources); i++)
        sources[i] = random_rows(rig, problem.format, problem.outputs, problem.inputs);
    struct slice all = {0, problem.outputs};
    struct matrix experts = put_matrix(rig, sources, EXPERTS, problem.gated, all);
    int32_t picks = problem.rows * PICKS, *ids = host_zeros(rig, picks, sizeof *ids);
    for (int32_t pick = 0; pick < picks; pick++)
        ids[pick] = EXPERTS - 1 - random_int(rig, busy);
    size_t width = problem.outputs, id_bytes = picks * sizeof *ids;
    int32_t *order = poisoned(rig, id_bytes), *places = poisoned(rig, id_bytes);
    struct expert_tile *tiles =
        poisoned(rig, expert_tile_count(picks, EXPERTS, tile_rows) * sizeof *tiles);
    PERFORM(rig, sort, .expert_ids = put_bytes(rig, ids, id_bytes), .order = order,
            .places = places, .tiles = tiles, .workspace = poisoned(rig, SORT_WORKSPACE_BYTES),
            .picks = picks, .experts = EXPERTS, .tile_rows = tile_rows);
    void *input = random_elements(rig, (size_t)problem.rows * problem.inputs, 1);
    void *output = poisoned_elements(rig, picks * width);
    for (int32_t number = 0, parts = 1 + problem.rows % 3; number < parts; number++) {
        struct slice part = slice_of(picks, 1, parts, number);
        PERFORM(rig, gemm,
                {{&experts, input, problem.inputs, element_at(rig, output, part.first * width),
                  problem.outputs, false, 0}},
                .m = part.count, .swiglu_limit = LIMIT, .row_map = order + part.first,
                .tiles = tiles, .picks = picks, .tile_rows = tile_rows, .first_row = part.first,
                .picks_per_input = PICKS);
    }
    float *sorted = get_elements(rig, output, picks * width);
    places = get_bytes(rig, places, id_bytes);
    for (int32_t expert = EXPERTS - busy; expert < EXPERTS; expert++) {
        struct matrix alone =
            put_matrix(rig, &sources[problem.gated ? 2 * expert : expert], 1, problem.gated, all);
        PERFORM(rig, gemm, {{&alone, input, problem.inputs, output, problem.outputs, false, 0}},
                .m = problem.rows, .swiglu_limit = LIMIT);
        float *dense = get_elements(rig, output, problem.rows * width);
        for (int32_t pick = 0; pick < picks; pick++)
            if (ids[pick] == expert)
                assert_same_floats(sorted + places[pick] * width, dense + pick / PICKS * width,
                                   width);
    }
}

KERNEL_TEST(gemm_gives_experts_the_bits_of_dense_products, ON_BOTH) {
    static const int32_t ROWS[] = {0, 1, 15, 40, 62, 84, 113, 300};
    size_t stride = rig->device.kind == DEVICE_CUDA && !rig->thorough ? 3 : 1;
    for (size_t i = 0; i < PACKED_FORMATS * COUNT_OF(ROWS) * DISGUISES; i += stride) {
        enum matrix_format format = FORMATS[i % PACKED_FORMATS];
        disguise(rig, i / (PACKED_FORMATS * COUNT_OF(ROWS)));
        check_experts(rig,
                      (struct problem){format, ROWS[i / PACKED_FORMATS % COUNT_OF(ROWS)],
                                       fitted(format, rig->device.kind == DEVICE_CPU ? 24 : 552),
                                       384, i % 2, false},
                      i % 4 == 3 ? 1 : EXPERTS - 1, i % 7 < 3 ? NARROW_TILE_ROWS : WIDE_TILE_ROWS);
        release_all(rig);
    }
}

KERNEL_TEST(gemm_keeps_mxfp8_weights_exact, ON_BOTH) {
    enum { OUTPUTS = 64, INPUTS = 128, GROUPS = INPUTS / MXFP8_INPUTS, COUNT = INPUTS * OUTPUTS };
    struct matrix_rows source = random_rows(rig, FORMAT_MXFP8, OUTPUTS, INPUTS);
    const uint8_t *codes = source.values;
    uint8_t exponents[OUTPUTS * GROUPS];
    for (size_t i = 0; i < COUNT_OF(exponents); i++)
        exponents[i] = (uint8_t)(MXFP8_SCALE_LIMIT - i % 101);
    source.scales = exponents;
    source.global_scale = 1;
    struct matrix matrix = put_matrix(rig, &source, 1, false, (struct slice){0, OUTPUTS});
    float *identity = host_zeros(rig, (size_t)INPUTS * INPUTS, sizeof(float));
    for (size_t k = 0; k < INPUTS; k++)
        identity[k * INPUTS + k] = 1;
    void *input = put_elements(rig, identity, (size_t)INPUTS * INPUTS);
    void *output = poisoned(rig, COUNT * sizeof(float));
    PERFORM(rig, gemm, {{&matrix, input, INPUTS, output, OUTPUTS, true, 0}}, .m = INPUTS);
    const float *weights = get_bytes(rig, output, COUNT * sizeof(float));
    for (int32_t i = 0; i < COUNT; i++)
        assert_true(weights[i % INPUTS * OUTPUTS + i / INPUTS] ==
                    ldexpf(e4m3_value(codes[i]), exponents[i / MXFP8_INPUTS] - 127));
}

static void reach_far(struct rig *rig, enum matrix_format format) {
    enum { ROWS = 40, SIZE = 128, STRIDE = (1 << 26) - 8 };
    struct matrix_rows source = random_rows(rig, format, SIZE, SIZE);
    struct matrix matrix = put_matrix(rig, &source, 1, false, (struct slice){0, SIZE});
    void *rows = zeroed(rig, (size_t)ROWS * STRIDE * element_bytes(rig));
    void *last = element_at(rig, rows, (size_t)(ROWS - 1) * STRIDE),
         *near = poisoned_elements(rig, SIZE);
    overwrite_elements(rig, last, host_normals(rig, SIZE, 1), SIZE);
    PERFORM(rig, gemm, {{&matrix, rows, STRIDE, element_at(rig, rows, SIZE), STRIDE, false, 0}},
            .m = ROWS);
    PERFORM(rig, gemm, {{&matrix, last, SIZE, near, SIZE, false, 0}}, .m = 1);
    assert_same_floats(get_elements(rig, element_at(rig, last, SIZE), SIZE),
                       get_elements(rig, near, SIZE), SIZE);
}

KERNEL_TEST(gemm_reaches_past_two_billion_elements, ON_CUDA) {
    if (!rig->thorough)
        skip();
    reach_far(rig, FORMAT_BF16);
    release_all(rig);
    reach_far(rig, FORMAT_EXL3);
}
