#include "kernels/testing/shards.h"

KERNEL_TEST(norm_adds_normalises_and_maps_rows, ON_BOTH) {
    enum { ROWS = 3 };
    static const int32_t WIDTHS[] = {128, 2304, MAX_HIDDEN};
    static const int32_t FROM[ROWS] = {2, NO_ROW, 0}, TO[ROWS] = {1, 0, NO_ROW};
    for (size_t i = 0; i < COUNT_OF(WIDTHS); i++) {
        size_t width = WIDTHS[i], count = ROWS * width;
        float *input = host_normals(rig, count, 1), *sums = host_normals(rig, count, 1);
        float *weight = host_normals(rig, width, 1), *bias = host_normals(rig, width, 1);
        void *sum = put_elements(rig, sums, count), *output = poisoned_elements(rig, 2 * count);
        PERFORM(rig, norm,
                .input = one_shard(put_elements(rig, input, count), width * element_bytes(rig)),
                .input_rows = put_bytes(rig, FROM, sizeof FROM),
                .bias = put_bytes(rig, bias, width * sizeof *bias), .addend = sum, .sum = sum,
                .weight = put_bytes(rig, weight, width * sizeof *weight), .output = output,
                .output_rows = put_bytes(rig, TO, sizeof TO), .rows = ROWS,
                .output_stride = 2 * WIDTHS[i], .width = WIDTHS[i], .eps = 0.5F);
        for (size_t at = 0; at < count; at++)
            sums[at] +=
                bias[at % width] +
                (FROM[at / width] == NO_ROW ? 0 : input[FROM[at / width] * width + at % width]);
        assert_rows_near(get_elements(rig, sum, count), sums, ROWS, width, BF16_TOLERANCE);

        float *actual = get_elements(rig, output, 2 * count);
        for (size_t row = 0; row < 2; row++) {
            float *x = sums + row * width;
            double squares = 0;
            for (size_t c = 0; c < width; c++)
                squares += x[c] * x[c];
            for (size_t c = 0; c < width; c++)
                x[c] *= (float)(weight[c] / sqrt(squares / (double)width + 0.5));
            assert_rows_near(actual + 2 * width * TO[row], x, 1, width, BF16_TOLERANCE);
        }
        assert_true(isnan(actual[width]) && isnan(actual[4 * width]));
    }
}

KERNEL_TEST(norm_without_a_weight_copies_shards_but_for_position_0, ON_BOTH) {
    enum { ROWS = 3, WIDTH = 2304, COUNT = ROWS * WIDTH };
    static const struct row_place PLACES[ROWS] = {
        {.position = 9}, {.position = 0}, {.position = 1}};
    for (int32_t ranks = 1; ranks <= MAX_RANKS; ranks++) {
        float *input = host_normals(rig, COUNT, 1);
        struct gathered shards = put_uneven_shards(
            rig, get_bytes(rig, put_elements(rig, input, COUNT), COUNT * element_bytes(rig)), ROWS,
            WIDTH * element_bytes(rig), ranks);
        void *output = poisoned_elements(rig, COUNT);
        PERFORM(rig, norm, .input = shards, .places = put_bytes(rig, PLACES, sizeof PLACES),
                .output = output, .rows = ROWS, .output_stride = WIDTH, .width = WIDTH);
        memset(input + WIDTH, 0, WIDTH * sizeof *input);
        assert_same_floats(get_elements(rig, output, COUNT), input, COUNT);
        assert_digested(rig, shards, ROWS);
    }
}
