/* A GEMM may read a slice of a matrix, or an input that is still in shards. Neither view may change
 * a bit. */
#include "kernels/testing/matrices.h"
#include "kernels/testing/shards.h"

static const enum matrix_format FORMATS[] = {FORMAT_BF16, FORMAT_FP8, FORMAT_NVFP4, FORMAT_MXFP8,
                                             FORMAT_EXL3};

/* Makes the call, which has one problem, into a fresh output, and returns that. */
static float *output_of(struct rig *rig, struct gemm_args args) {
    struct gemm_problem *problem = args.problems;
    size_t count = (size_t)args.m * problem->matrix->n;
    problem->output = poisoned_elements(rig, count);
    problem->output_stride = problem->matrix->n;
    assert_ok(device_finish(&rig->device));
    rig->device.ops->gemm(&rig->device, &args);
    assert_ok(device_finish(&rig->device));
    return get_elements(rig, problem->output, count);
}

enum { HEADS = 3, HEAD_OUTPUTS = 256, OUTPUTS = HEADS * HEAD_OUTPUTS };

/* With `heads`, each HEAD_OUTPUTS outputs have inputs of their own. */
static void check_slice(struct rig *rig, const struct matrix *whole, const struct matrix *slice,
                        int32_t first, int32_t rows, bool heads) {
    int32_t stride = HEADS * whole->k;
    void *input = random_elements(rig, (size_t)rows * stride, 1);
    struct gemm_args args = {{{whole, input, stride, .group_outputs = heads * HEAD_OUTPUTS}},
                             .m = rows};
    float *expected = output_of(rig, args);
    args.problems[0].matrix = slice;
    if (heads)
        args.problems[0].input = element_at(rig, input, (size_t)(first / HEAD_OUTPUTS) * whole->k);
    PERFORM(rig, prefetch, .matrices = {slice});
    float *actual = output_of(rig, args);
    for (size_t r = 0; r < (size_t)rows; r++)
        assert_same_floats(actual + r * slice->n, expected + r * OUTPUTS + first, slice->n);
}

KERNEL_TEST(gemm_gives_a_matrix_slice_the_bits_of_the_whole, ON_BOTH) {
    static const int32_t ROWS[] = {2, 20, 200};
    bool on_cpu = rig->device.kind == DEVICE_CPU;
    for (size_t i = 0; i < COUNT_OF(FORMATS); i++) {
        struct matrix_rows source = random_rows(rig, FORMATS[i], OUTPUTS, on_cpu ? 256 : 640);
        struct matrix whole = put_matrix(rig, &source, 1, false, (struct slice){0, OUTPUTS});
        int32_t granule = matrix_slice_granule(whole.format);
        struct matrix later = matrix_slice(&whole, HEAD_OUTPUTS, 2 * HEAD_OUTPUTS),
                      inner = matrix_slice(&later, granule, whole.format == FORMAT_EXL3 ? 256 : 88),
                      empty = matrix_slice(&whole, OUTPUTS, 0);
        for (size_t j = 0; j < (on_cpu ? 1 : COUNT_OF(ROWS)); j++) {
            disguise(rig, i + j);
            check_slice(rig, &whole, &later, HEAD_OUTPUTS, ROWS[j], true);
            check_slice(rig, &whole, &inner, HEAD_OUTPUTS + granule, ROWS[j], false);
        }
        check_slice(rig, &whole, &empty, OUTPUTS, 1, false);
        release_all(rig);
    }
}

enum { INPUTS = 1024, EXPERTS = 3 };

/* The last two cuts leave the splits of serial split-K whole, and the others do not. */
static struct gathered cut_number(const struct rig *rig, size_t number) {
    static const struct gathered CUTS[] = {{.ranks = 3, .bounds = {0, 208, 432, INPUTS}},
                                           {.ranks = 4, .bounds = {0, 0, 16, 32, INPUTS}},
                                           {.ranks = 4, .bounds = {0, 512, 512, INPUTS, INPUTS}},
                                           {.ranks = 1, .bounds = {0, INPUTS}}};
    struct gathered cut = CUTS[number % COUNT_OF(CUTS)];
    for (int32_t rank = 1; rank <= cut.ranks; rank++)
        cut.bounds[rank] *= element_bytes(rig);
    return cut;
}

static void check_shards(struct rig *rig, struct gemm_args args, size_t cut) {
    size_t count = (size_t)args.m * INPUTS;
    struct gemm_args whole = args;
    whole.problems[0].input = random_elements(rig, count, 1);
    whole.problems[0].input_stride = INPUTS;
    args.input_shards =
        put_shards(rig, get_bytes(rig, whole.problems[0].input, count * element_bytes(rig)), args.m,
                   cut_number(rig, cut));
    args.input_shards.number = (int32_t)cut;
    args.input_shards.first_row = 7;
    args.input_shards.digest = zeroed(rig, sizeof(uint64_t));
    assert_same_floats(output_of(rig, args), output_of(rig, whole),
                       (size_t)args.m * args.problems[0].matrix->n);
    assert_digested(rig, args.input_shards, args.m);
}

/* With the disguises, these heights reach every tiling. */
KERNEL_TEST(gemm_reads_a_dense_input_from_shards, ON_BOTH) {
    static const int32_t ROWS[] = {0, 1, 5, 30, 130, 500};
    bool on_cpu = rig->device.kind == DEVICE_CPU;
    for (size_t i = 0; i < COUNT_OF(FORMATS); i++) {
        struct matrix_rows source = random_rows(rig, FORMATS[i], on_cpu ? 128 : 1024, INPUTS);
        struct matrix matrix = put_matrix(rig, &source, 1, false, (struct slice){0, source.rows});
        for (size_t j = 0; j < (on_cpu ? 3 : COUNT_OF(ROWS)); j++)
            for (size_t number = 0; number < (on_cpu ? 1 : 3); number++) {
                disguise(rig, number);
                check_shards(rig, (struct gemm_args){{{.matrix = &matrix}}, .m = ROWS[j]},
                             i + j + number);
            }
        release_all(rig);
    }
}

/* The call begins inside the first tile, as a later microbatch does. */
KERNEL_TEST(gemm_reads_the_experts_input_from_shards, ON_BOTH) {
    enum { SKIPPED = 2 };
    for (size_t i = 0; i < 2 * COUNT_OF(FORMATS); i++) {
        int32_t height = i % 2 ? WIDE_TILE_ROWS : NARROW_TILE_ROWS, picks = 2 * height;
        struct slice outputs = {0, rig->device.kind == DEVICE_CPU ? 128 : 640};
        struct matrix_rows sources[EXPERTS];
        for (size_t expert = 0; expert < EXPERTS; expert++)
            sources[expert] = random_rows(rig, FORMATS[i / 2], outputs.count, INPUTS);
        struct matrix experts = put_matrix(rig, sources, EXPERTS, false, outputs);
        int32_t count = expert_tile_count(picks, EXPERTS, height);
        struct expert_tile *tiles = host_zeros(rig, count, sizeof *tiles);
        tiles[0] = (struct expert_tile){0, 0, height - 3};
        tiles[1] = (struct expert_tile){1, height - 3, height};
        tiles[2] = (struct expert_tile){2, picks - 3, 3};
        struct gemm_args args = {{{.matrix = &experts}},
                                 .m = picks - SKIPPED,
                                 .tiles = put_bytes(rig, tiles, count * sizeof *tiles),
                                 .picks = picks,
                                 .tile_rows = height,
                                 .first_row = SKIPPED};
        for (size_t cut = 0; cut < (rig->device.kind == DEVICE_CPU ? 1 : 3); cut++) {
            disguise(rig, i + cut);
            check_shards(rig, args, cut);
        }
        release_all(rig);
    }
}
