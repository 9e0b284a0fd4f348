/* tests/test_quantisers.py compares the CPU's bytes with a separate statement of each format. */
#include "kernels/testing/rig.h"

enum { ROWS = 37, RUNS = 5, WIDTH = RUNS * RUN_VALUES, STRIDE = WIDTH + 8 };
enum { ROW_BYTES = RUNS * RUN_BYTES };
static const enum dtype TYPES[] = {DTYPE_MXFP8, DTYPE_NVFP4_PAIR};

/* Rows run from tiny to past what the formats hold. Each has zeros, an outlier and a tiny group,
 * and two have a value that is not finite. */
static float *hostile_rows(struct rig *rig) {
    reseed(rig, 1);
    float *values = host_normals(rig, (size_t)ROWS * STRIDE, 1);
    for (size_t row = 0; row < ROWS; row++) {
        float *x = values + row * STRIDE;
        for (size_t c = 0; c < WIDTH; c++)
            x[c] = c < 40 ? 0 * x[c] : ldexpf(x[c], 20 - (int)(row * row / 9) - (c / 32 == 9) * 18);
        x[RUN_VALUES + row] = 1e4F;
        /* Both devices must be given the same values, and the tiniest are subnormal in bf16. */
        for (size_t c = 0; c < WIDTH; c++)
            x[c] = bf16_value(bf16_round(x[c]));
    }
    values[3 * STRIDE + 300] = NAN;
    values[4 * STRIDE + 400] = -INFINITY;
    return values;
}

static void *quantised(struct rig *rig, struct quantise_args args) {
    args.runs = RUNS;
    args.output = poisoned(rig, (size_t)args.rows * ROW_BYTES);
    assert_ok(device_finish(&rig->device));
    rig->device.ops->quantise(&rig->device, &args);
    return args.output;
}

static void *quantised_rows(struct rig *rig, const float *values, enum dtype type) {
    return quantised(rig, (struct quantise_args){put_elements(rig, values, (size_t)ROWS * STRIDE),
                                                 .rows = ROWS, .input_stride = STRIDE,
                                                 .input_type = rig->device.activation_type,
                                                 .output_type = type});
}

/* Returns the hostile rows in either type, and then some of the NVFP4 ones again in MXFP8. */
static void *results_of(struct rig *rig, size_t number, size_t *bytes) {
    static const int32_t MAP[] = {36, 0, 3, 3, 17};
    void *runs = quantised_rows(rig, hostile_rows(rig), TYPES[number > 0]);
    *bytes = (number == 2 ? COUNT_OF(MAP) : ROWS) * ROW_BYTES;
    if (number == 2)
        runs = quantised(rig, (struct quantise_args){
                                  runs, put_bytes(rig, MAP, sizeof MAP), .rows = COUNT_OF(MAP),
                                  .input_stride = ROW_BYTES, .input_type = DTYPE_NVFP4_PAIR,
                                  .output_type = DTYPE_MXFP8});
    return get_bytes(rig, runs, *bytes);
}

KERNEL_TEST(quantise_gives_the_bytes_of_the_reference, ON_CUDA) {
    for (size_t number = 0, bytes; number < 3; number++) {
        const uint8_t *actual = results_of(rig, number, &bytes);
        const uint8_t *expected = results_of(rig->reference, number, &bytes);
        assert_same_bytes(actual, expected, bytes);
    }
}

static float *round_trip(struct rig *rig, const float *values, enum dtype type) {
    float *decoded = host_zeros(rig, (size_t)ROWS * WIDTH, sizeof *decoded);
    runs_decode(type, get_bytes(rig, quantised_rows(rig, values, type), (size_t)ROWS * ROW_BYTES),
                ROWS * RUNS, decoded);
    return decoded;
}

KERNEL_TEST(quantise_keeps_each_format_s_error_at_any_size, ON_BOTH) {
    static const double ERRORS[] = {0.032, 0.011};
    float *values = host_normals(rig, (size_t)ROWS * STRIDE, 1);
    for (size_t i = 0; i < (size_t)ROWS * STRIDE; i++)
        values[i] = ldexpf(values[i], 12 - (int)(i / STRIDE) * 2 / 3);
    for (size_t i = 0; i < COUNT_OF(TYPES); i++) {
        const float *decoded = round_trip(rig, values, TYPES[i]);
        for (size_t row = 0; row < ROWS; row++)
            assert_rows_near(decoded + row * WIDTH, values + row * STRIDE, 1, WIDTH, ERRORS[i]);
    }
}

KERNEL_TEST(quantise_does_not_hide_a_value_that_is_not_finite, ON_BOTH) {
    for (size_t i = 0; i < COUNT_OF(TYPES); i++) {
        const float *decoded = round_trip(rig, hostile_rows(rig), TYPES[i]);
        assert_true(isnan(decoded[3 * WIDTH + 300]) && isnan(decoded[4 * WIDTH + 400]));
        assert_true(isfinite(decoded[3 * WIDTH + 400]) && isfinite(decoded[4 * WIDTH + 300]));
    }
}
