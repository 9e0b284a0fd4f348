/* The vision tower's kernels, each against its formula in float64. */
#include "kernels/testing/rig.h"

enum { DIM = VISION_HEAD_DIM };

static const float *put_floats(struct rig *rig, const float *values, size_t count) {
    return put_bytes(rig, values, count * sizeof *values);
}

KERNEL_TEST(patches_follow_the_tokens_and_are_padded, ON_BOTH) {
    enum { TOKEN_ROWS = 2, TOKEN_COLUMNS = 3, FIRST = 8, COUNT = 16, SIDE = PATCH_PIXELS };
    static const int32_t PLACES[COUNT][2] = {{0, 4}, {0, 5}, {1, 4}, {1, 5}, {2, 0}, {2, 1},
                                             {3, 0}, {3, 1}, {2, 2}, {2, 3}, {3, 2}, {3, 3},
                                             {2, 4}, {2, 5}, {3, 4}, {3, 5}};
    uint8_t pixels[TOKEN_ROWS * TOKEN_PIXELS][TOKEN_COLUMNS * TOKEN_PIXELS][PIXEL_CHANNELS];
    for (size_t i = 0; i < sizeof pixels; i++)
        ((uint8_t *)pixels)[i] = (uint8_t)random_bits(rig);
    size_t count = (size_t)COUNT * PATCH_INPUTS;
    void *output = poisoned_elements(rig, count);
    PERFORM(rig, patches, .pixels = put_bytes(rig, pixels, sizeof pixels), .output = output,
            .patches = {FIRST, COUNT, TOKEN_COLUMNS}, .mean = {0.25F, 0.5F, 0.75F},
            .deviation = {1, 2, 3});
    float *expected = host_zeros(rig, count, sizeof *expected);
    for (size_t row = 0; row < COUNT; row++) {
        float *to = expected + row * PATCH_INPUTS;
        for (int32_t y = 0; y < PATCH_FRAMES * SIDE; y++)
            for (int32_t x = 0; x < SIDE; x++)
                for (int32_t c = 0; c < PIXEL_CHANNELS; c++) {
                    int byte =
                        pixels[PLACES[row][0] * SIDE + y % SIDE][PLACES[row][1] * SIDE + x][c];
                    *to++ = (float)((byte / 255.0 - 0.25 * (c + 1)) / (c + 1));
                }
    }
    assert_rows_near(get_elements(rig, output, count), expected, COUNT, PATCH_INPUTS,
                     BF16_TOLERANCE);
}

static void expect_rotated(float *head, const float *weight, struct patch_place place,
                           double scale) {
    double squares = 0;
    for (int32_t i = 0; i < DIM; i++)
        squares += head[i] * head[i];
    scale /= sqrt(squares / DIM + 0.5);
    for (int32_t i = 0; i < 32; i++) {
        double angle = (i < 16 ? place.row : place.column) * pow(10000, -(i % 16) / 16.0);
        double low = head[i] * weight[i] * scale, high = head[i + 32] * weight[i + 32] * scale;
        head[i] = (float)(low * cos(angle) - high * sin(angle));
        head[i + 32] = (float)(high * cos(angle) + low * sin(angle));
    }
}

KERNEL_TEST(rotary_norms_and_turns_queries_and_keys, ON_BOTH) {
    enum { ROWS = 8 };
    static const size_t WIDTHS[] = {128, 384, MAX_VISION_WIDTH};
    struct patch_range patches = {4 * (9 * 500 - 1), ROWS, 500}; /* They end a row of tokens. */
    for (size_t w = 0; w < COUNT_OF(WIDTHS); w++) {
        size_t width = WIDTHS[w], count = ROWS * width;
        float *qkv = host_normals(rig, 3 * count, 1), *bias = host_normals(rig, 3 * width, 1);
        float *query_norm = host_normals(rig, DIM, 1), *key_norm = host_normals(rig, DIM, 1);
        void *queries = poisoned_elements(rig, count), *rest = poisoned_elements(rig, 2 * count);
        PERFORM(rig, rotary, .qkv = put_elements(rig, qkv, 3 * count), .queries = queries,
                .keys_values = rest,
                .weights = {put_floats(rig, bias, 3 * width), put_floats(rig, query_norm, DIM),
                            put_floats(rig, key_norm, DIM)},
                .patches = patches, .width = (int32_t)width, .eps = 0.5F);
        float *actual_queries = get_elements(rig, queries, count);
        float *actual_rest = get_elements(rig, rest, 2 * count);
        for (int32_t row = 0; row < ROWS; row++) {
            float *x = qkv + 3 * width * row;
            for (size_t i = 0; i < 3 * width; i++)
                x[i] += bias[i];
            struct patch_place place = {16 + row / 2, (row < 4 ? 998 : 0) + row % 2};
            for (size_t at = 0; at < width; at += DIM) {
                expect_rotated(x + at, query_norm, place, 1 / (8 * log(2)));
                expect_rotated(x + width + at, key_norm, place, 1);
            }
            assert_rows_near(actual_queries + width * row, x, width / DIM, DIM, BF16_TOLERANCE);
            assert_rows_near(actual_rest + 2 * width * row, x + width, 2 * width / DIM, DIM,
                             BF16_TOLERANCE);
        }
    }
}

/* The arrays are the host's. */
struct attention_case {
    int32_t rows, heads, keys;
    float *queries, *keys_values;
};

static struct attention_case random_attention(struct rig *rig, int32_t rows, int32_t heads,
                                              int32_t keys) {
    size_t width = (size_t)heads * DIM;
    return (struct attention_case){rows, heads, keys, host_normals(rig, rows * width, 0.5F),
                                   host_normals(rig, 2 * width * keys, 1)};
}

/* Gives the outputs of the rows from `first` on. */
static float *attend(struct rig *rig, struct attention_case test, int32_t first) {
    size_t width = (size_t)test.heads * DIM, count = (test.rows - first) * width;
    void *output = poisoned_elements(rig, count);
    PERFORM(rig, full_attention, .queries = put_elements(rig, test.queries + first * width, count),
            .keys_values = put_elements(rig, test.keys_values, 2 * width * test.keys),
            .output = output, .rows = test.rows - first, .heads = test.heads, .keys = test.keys);
    return get_elements(rig, output, count);
}

static void expect_attended(struct rig *rig, struct attention_case test, size_t at, float *output) {
    size_t width = (size_t)test.heads * DIM;
    const float *keys = test.keys_values + at % width;
    double *scores = host_zeros(rig, test.keys, sizeof *scores), peak = -INFINITY;
    double sums[DIM] = {0}, total = 0;
    for (int32_t key = 0; key < test.keys; key++) {
        for (size_t i = 0; i < DIM; i++)
            scores[key] += (double)test.queries[at + i] * keys[2 * width * key + i];
        peak = fmax(peak, scores[key]);
    }
    for (int32_t key = 0; key < test.keys; key++) {
        double weight = exp2(scores[key] - peak);
        total += weight;
        for (size_t i = 0; i < DIM; i++)
            sums[i] += weight * keys[2 * width * key + width + i];
    }
    for (size_t i = 0; i < DIM; i++)
        output[i] = (float)(sums[i] / total);
}

/* The rows must also keep their bits among other neighbours, as they do on another rank. */
static void check_full_attention_case(struct rig *rig, struct attention_case test) {
    size_t width = (size_t)test.heads * DIM, count = test.rows * width;
    float *actual = attend(rig, test, 0), *expected = host_zeros(rig, count, sizeof *expected);
    for (size_t at = 0; at < count; at += DIM)
        expect_attended(rig, test, at, expected + at);
    assert_rows_near(actual, expected, count / DIM, DIM, BF16_TOLERANCE);
    int32_t first = test.rows / 3;
    assert_same_floats(attend(rig, test, first), actual + first * width, count - first * width);
}

KERNEL_TEST(full_attention_takes_any_rows_and_keys, ON_BOTH) {
    check_full_attention_case(rig, random_attention(rig, 1, 1, 4));
    check_full_attention_case(rig, random_attention(rig, 20, 2, 64));
    check_full_attention_case(rig, random_attention(rig, 133, 3, 202));
    if (rig->thorough)
        check_full_attention_case(rig, random_attention(rig, 40, 2, 32000));
}

/* Channel 0 lifts the later keys' scores of each row by one of these, and channel 1 moves all of a
 * row's scores. The first third of the rows alone outgrow what the early keys suggest. */
KERNEL_TEST(full_attention_takes_scores_of_any_size, ON_BOTH) {
    enum { ROWS = 48, KEYS = 202, FIRST_LATE_KEY = 150 };
    static const float LIFTS[] = {512, 160, 136, 128, 96, 0, -512, 64, 0, 32, -64, 0};
    struct attention_case test = random_attention(rig, ROWS, 1, KEYS);
    for (size_t row = 0; row < ROWS; row++) {
        test.queries[row * DIM] = LIFTS[row / 4];
        test.queries[row * DIM + 1] = 256 * ((float)(row % 3) - 1);
    }
    for (size_t key = 0; key < KEYS; key++) {
        test.keys_values[2 * key * DIM] = key >= FIRST_LATE_KEY ? 1 : 0;
        test.keys_values[2 * key * DIM + 1] = 1;
    }
    check_full_attention_case(rig, test);
}

KERNEL_TEST(swiglu_adds_biases_and_clamps, ON_BOTH) {
    enum { ROWS = 7, WIDTH = 1152, COUNT = ROWS * WIDTH };
    for (int has_biases = 0; has_biases < 2; has_biases++) {
        float *gates = host_normals(rig, COUNT, 2), *ups = host_normals(rig, COUNT, 2);
        float *gate_bias = host_normals(rig, WIDTH, 1), *up_bias = host_normals(rig, WIDTH, 1);
        void *output = put_elements(rig, gates, COUNT);
        PERFORM(rig, swiglu, .gate = output, .up = put_elements(rig, ups, COUNT),
                .gate_bias = has_biases ? put_floats(rig, gate_bias, WIDTH) : NULL,
                .up_bias = has_biases ? put_floats(rig, up_bias, WIDTH) : NULL, .output = output,
                .rows = ROWS, .width = WIDTH, .limit = 1.5F);
        for (size_t at = 0; at < COUNT; at++) {
            double gate = fmin(gates[at] + (has_biases ? gate_bias[at % WIDTH] : 0), 1.5);
            double up = fmax(fmin(ups[at] + (has_biases ? up_bias[at % WIDTH] : 0), 1.5), -1.5);
            gates[at] = (float)(gate / (1 + exp(-gate)) * up);
        }
        assert_rows_near(get_elements(rig, output, COUNT), gates, ROWS, WIDTH, BF16_TOLERANCE);
    }
}

KERNEL_TEST(gelu_norm_centres_and_scales, ON_BOTH) {
    enum { ROWS = 3 };
    static const size_t WIDTHS[] = {128, 2304};
    for (size_t w = 0; w < COUNT_OF(WIDTHS); w++) {
        size_t width = WIDTHS[w], count = ROWS * width;
        float *input = host_normals(rig, count, 1);
        for (size_t at = 0; at < count; at++)
            input[at] = fabsf(input[at]);
        float *weight = host_normals(rig, width, 1), *bias = host_normals(rig, width, 1);
        void *output = poisoned_elements(rig, count);
        PERFORM(rig, gelu_norm, .input = put_elements(rig, input, count),
                .weight = put_floats(rig, weight, width), .bias = put_floats(rig, bias, width),
                .output = output, .rows = ROWS, .width = (int32_t)width, .eps = 0.5F);
        for (float *x = input; x < input + count; x += width) {
            double mean = 0, squares = 0;
            for (size_t i = 0; i < width; i++) {
                mean += x[i] / (double)width;
                squares += x[i] * x[i] / (double)width;
            }
            for (size_t i = 0; i < width; i++) {
                double y = weight[i] * (x[i] - mean) / sqrt(squares - mean * mean + 0.5) + bias[i];
                x[i] = (float)(y * erfc(-y / sqrt(2)) / 2);
            }
        }
        assert_rows_near(get_elements(rig, output, count), input, ROWS, width, BF16_TOLERANCE);
    }
}
