#include "kernels/gemm/exl3/exl3.h"
#include "kernels/testing/matrices.h"

enum { CODEBOOKS = CODEBOOK_MUL1 + 1, WIDTHS = EXL3_MAX_BITS - EXL3_MIN_BITS + 1 };

KERNEL_TEST(exl3_codebooks_have_their_known_values, ON_CPU) {
    static const uint16_t STATES[] = {0, 1, 0x1234, 0xFFFF};
    static const uint16_t VALUES[CODEBOOKS][4] = {
        [CODEBOOK_3INST] = {0x3A25, 0xBB5B, 0xC066, 0xB110},
        [CODEBOOK_MCG] = {0x3F60, 0x304E, 0x3E0F, 0x3ACD},
        [CODEBOOK_MUL1] = {0xC2E8, 0x3921, 0xB89E, 0xB936}};
    (void)rig;
    for (int32_t codebook = 0; codebook < CODEBOOKS; codebook++)
        for (size_t i = 0; i < COUNT_OF(STATES); i++)
            assert_int_equal(float_bits(codebook_value(codebook, STATES[i])),
                             float_bits(f16_value(VALUES[codebook][i])));
    double sum = 0, squares = 0;
    for (int32_t state = 0; state < 65536; state++) {
        double value = codebook_value(CODEBOOK_3INST, (uint16_t)state);
        sum += value;
        squares += value * value;
    }
    assert_true(fabs(sqrt((squares - sum * sum / 65536) / 65536) - 1.2437109) < 1e-6);
}

/* Bit by bit, from the format's definition. */
static double coded_value(const struct matrix_rows *source, int32_t input, int32_t output) {
    int32_t k = input % 16, n = output % 16, circle = 256 * source->bits;
    int32_t p = 8 * (n % 8 * 4 + k % 8 / 2) + n / 8 * 4 + k / 8 * 2 + k % 2;
    const uint32_t *words = (const uint32_t *)source->values +
                            (size_t)(input / 16 * (source->rows / 16) + output / 16) * circle / 32;
    uint32_t state = 0;
    for (int32_t i = 16; i > 0; i--) {
        int32_t j = ((p + 1) * source->bits - i + circle) % circle;
        state = state << 1 | (words[j / 32] >> (31 - j % 32) & 1);
    }
    return codebook_value(source->codebook, (uint16_t)state);
}

static double hadamard(int32_t i, int32_t j) {
    if (i / EXL3_RUN != j / EXL3_RUN)
        return 0;
    return (__builtin_parity(i & j % EXL3_RUN) ? -1 : 1) / sqrt(EXL3_RUN);
}

enum { OUTPUTS = 256, INPUTS = 384 };

static void exact_product(const struct matrix_rows *source, const float *input, float *output) {
    const uint16_t *suh = source->scales, *svh = suh + INPUTS;
    double rotated[INPUTS] = {0}, sums[OUTPUTS] = {0};
    for (int32_t k = 0; k < INPUTS; k++) {
        for (int32_t i = 0; i < INPUTS; i++)
            rotated[k] += (double)input[i] * f16_value(suh[i]) * hadamard(i, k);
        for (int32_t n = 0; n < OUTPUTS; n++)
            sums[n] += rotated[k] * coded_value(source, k, n);
    }
    for (int32_t n = 0; n < OUTPUTS; n++) {
        double sum = 0;
        for (int32_t i = 0; i < OUTPUTS; i++)
            sum += sums[i] * hadamard(i, n);
        output[n] = (float)(sum * f16_value(svh[n]) * source->global_scale);
    }
}

/* CUDA rounds the rotated input to float16, and nothing else. */
KERNEL_TEST(exl3_products_follow_the_definition, ON_BOTH) {
    for (int32_t i = 0; i < CODEBOOKS * WIDTHS; i++) {
        struct matrix_rows source =
            random_trellis(rig, EXL3_MIN_BITS + i % WIDTHS, i / WIDTHS, OUTPUTS, INPUTS);
        struct matrix matrix = put_matrix(rig, &source, 1, false, (struct slice){0, OUTPUTS});
        float *input = host_normals(rig, INPUTS, 1), expected[OUTPUTS];
        void *output = poisoned(rig, sizeof expected);
        PERFORM(rig, gemm,
                {{&matrix, put_elements(rig, input, INPUTS), INPUTS, output, OUTPUTS, true, 0}},
                .m = 1);
        exact_product(&source, input, expected);
        assert_rows_near(get_bytes(rig, output, sizeof expected), expected, 1, OUTPUTS,
                         rig->device.kind == DEVICE_CPU ? 1e-6 : 0x1p-11);
    }
}

KERNEL_TEST(exl3_decodes_to_the_weights_of_its_product, ON_CPU) {
    struct matrix_rows source = random_trellis(rig, 3, CODEBOOK_MCG, OUTPUTS, INPUTS);
    float *weights = host_zeros(rig, (size_t)OUTPUTS * INPUTS, sizeof *weights);
    float *input = host_normals(rig, INPUTS, 1), actual[OUTPUTS] = {0}, expected[OUTPUTS];
    matrix_decode(&source, weights);
    for (int32_t i = 0; i < OUTPUTS * INPUTS; i++)
        actual[i / INPUTS] += weights[i] * input[i % INPUTS];
    exact_product(&source, input, expected);
    assert_rows_near(actual, expected, 1, OUTPUTS, 1e-6);
}

/* Row r of the Hadamard matrix picks input r of Q, so nothing is rounded before the sums rotate. */
static float *pick_inputs(struct rig *rig, int32_t variant, int32_t rows, int32_t outputs) {
    enum { F16_ONE = 0x3C00 };
    reseed(rig, variant);
    struct matrix_rows source =
        random_trellis(rig, EXL3_MIN_BITS + variant % WIDTHS, variant / WIDTHS, outputs, EXL3_RUN);
    uint16_t *ones = host_zeros(rig, EXL3_RUN + outputs, sizeof *ones);
    for (int32_t i = 0; i < EXL3_RUN + outputs; i++)
        ones[i] = F16_ONE;
    source.scales = ones;
    struct matrix matrix = put_matrix(rig, &source, 1, false, (struct slice){0, outputs});
    float signs[EXL3_RUN * EXL3_RUN];
    for (int32_t i = 0; i < EXL3_RUN * EXL3_RUN; i++)
        signs[i] = hadamard(i / EXL3_RUN, i % EXL3_RUN) < 0 ? -1 : 1;
    void *input = put_elements(rig, signs, COUNT_OF(signs));
    size_t bytes = (size_t)EXL3_RUN * outputs * sizeof(float);
    float *output = poisoned(rig, bytes);
    for (size_t first = 0; first < EXL3_RUN; first += rows)
        PERFORM(rig, gemm,
                {{&matrix, element_at(rig, input, first * EXL3_RUN), EXL3_RUN,
                  output + first * outputs, outputs, true, 0}},
                .m = rows);
    return get_bytes(rig, output, bytes);
}

/* On two multiprocessors, these heights reach every tiling. */
KERNEL_TEST(exl3_decodes_every_width_and_codebook_exactly, ON_CUDA) {
    static const int32_t ROWS[] = {8, 16, 128};
    int32_t outputs = rig->thorough ? 2560 : 512;
    rig->device.multiprocessors = 2;
    for (int32_t variant = 0; variant < CODEBOOKS * WIDTHS; variant++) {
        float *expected = pick_inputs(rig->reference, variant, EXL3_RUN, outputs);
        for (size_t i = 0; i < COUNT_OF(ROWS); i++)
            assert_same_floats(pick_inputs(rig, variant, ROWS[i], outputs), expected,
                               (size_t)EXL3_RUN * outputs);
    }
}

KERNEL_TEST(exl3_writes_floats_at_any_stride, ON_BOTH) {
    enum { ROWS = 3, STRIDE = OUTPUTS + 1, COUNT = ROWS * STRIDE };
    struct matrix_rows source = random_rows(rig, FORMAT_EXL3, OUTPUTS, INPUTS);
    struct matrix matrix = put_matrix(rig, &source, 1, false, (struct slice){0, OUTPUTS});
    void *input = random_elements(rig, (size_t)ROWS * INPUTS, 1);
    float *even = poisoned(rig, COUNT * sizeof(float)), *odd = poisoned(rig, COUNT * sizeof(float));
    PERFORM(rig, gemm,
            {{&matrix, input, INPUTS, even, OUTPUTS, true, 0},
             {&matrix, input, INPUTS, odd + 1, STRIDE, true, 0}},
            .m = ROWS);
    even = get_bytes(rig, even, COUNT * sizeof(float));
    odd = get_bytes(rig, odd, COUNT * sizeof(float));
    for (size_t r = 0; r < ROWS; r++) {
        assert_true(isnan(odd[r * STRIDE]));
        assert_same_floats(odd + r * STRIDE + 1, even + r * OUTPUTS, OUTPUTS);
    }
}
