/* A pipeline's stage must not be refilled while a warp's loads from it are still queued. */
#include "kernels/testing/crowd.h"
#include "kernels/testing/matrices.h"

enum { INPUTS = 1024, OUTPUTS_A_MULTIPROCESSOR = 96, RUNS = 8, CROWD_CYCLES = 20 << 20 };

static void check_crowded(struct rig *rig, const struct matrix *matrix, int32_t rows) {
    struct device *gpu = &rig->device;
    size_t count = (size_t)rows * matrix->n;
    void *outputs = poisoned_elements(rig, (1 + RUNS) * count);
    struct gemm_args args = {{{matrix, random_elements(rig, (size_t)rows * INPUTS, 1), INPUTS,
                               outputs, matrix->n, false, 0}},
                             .m = rows};
    assert_ok(device_finish(gpu));
    gpu->ops->gemm(gpu, &args);
    assert_ok(device_finish(gpu));
    gpu->ops->use_stream(gpu, COLLECTIVE_STREAM);
    crowd_gpu(gpu, CROWD_CYCLES);
    gpu->ops->record_event(gpu, 0);
    gpu->ops->use_stream(gpu, MAIN_STREAM);
    for (size_t run = 1; run <= RUNS; run++) {
        args.problems[0].output = element_at(rig, outputs, run * count);
        gpu->ops->gemm(gpu, &args);
    }
    gpu->ops->await_event(gpu, 0);
    const float *actual = get_elements(rig, outputs, (1 + RUNS) * count);
    for (size_t run = 1; run <= RUNS; run++)
        assert_same_floats(actual + run * count, actual, count);
}

/* So many outputs are too many for serial split-K. */
KERNEL_TEST(gemm_keeps_its_bits_on_a_crowded_gpu, ON_CUDA) {
    static const enum matrix_format FORMATS[] = {FORMAT_BF16, FORMAT_NVFP4};
    static const int32_t ROWS[] = {8, 32, 128};
    int32_t outputs = OUTPUTS_A_MULTIPROCESSOR * rig->device.multiprocessors;
    for (size_t i = 0; i < COUNT_OF(FORMATS); i++) {
        struct matrix_rows source = random_rows(rig, FORMATS[i], outputs, INPUTS);
        struct matrix matrix = put_matrix(rig, &source, 1, false, (struct slice){0, outputs});
        for (size_t j = 0; j < (rig->thorough ? COUNT_OF(ROWS) : 1); j++)
            check_crowded(rig, &matrix, ROWS[j]);
        release_all(rig);
    }
}
