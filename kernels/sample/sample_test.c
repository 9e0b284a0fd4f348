#include "kernels/testing/rig.h"

struct samples {
    int32_t *tokens;
    float *logprobs;
};

/* Every row has the same logits and its own position. */
static struct samples sampled(struct rig *rig, const float *logits, struct draw draw,
                              struct sample_args args) {
    float *rows = host_zeros(rig, (size_t)args.rows * args.vocabulary, sizeof *rows);
    struct draw *draws = host_zeros(rig, args.rows, sizeof *draws);
    for (int32_t row = 0; row < args.rows; row++, draw.position++) {
        memcpy(rows + (size_t)row * args.vocabulary, logits, args.vocabulary * sizeof *logits);
        draws[row] = draw;
    }
    size_t bytes = args.rows * sizeof(float);
    args.logits = put_bytes(rig, rows, bytes * args.vocabulary);
    args.draws = put_bytes(rig, draws, args.rows * sizeof *draws);
    args.tokens = poisoned(rig, bytes);
    args.logprobs = poisoned(rig, bytes);
    rig->device.ops->sample(&rig->device, &args);
    assert_ok(device_finish(&rig->device));
    return (struct samples){get_bytes(rig, args.tokens, bytes),
                            get_bytes(rig, args.logprobs, bytes)};
}

KERNEL_TEST(sample_is_greedy_among_the_candidates_and_scores_over_all, ON_BOTH) {
    float logits[64] = {[5] = 2, [9] = 2, [60] = 3};
    struct sample_args args = {.rows = 1, .vocabulary = 64, .candidates = 60};
    struct samples greedy = sampled(rig, logits, (struct draw){.target = TOKEN_SAMPLED}, args);
    assert_int_equal(greedy.tokens[0], 5);
    assert_rows_near(greedy.logprobs, (float[]){(float)(2 - log(61 + 2 * exp(2) + exp(3)))}, 1, 1,
                     1e-6);
    struct samples given = sampled(rig, logits, (struct draw){.target = 1}, args);
    assert_int_equal(given.tokens[0], 1);
    assert_rows_near(given.logprobs, (float[]){greedy.logprobs[0] - 2}, 1, 1, 1e-6);
    logits[63] = INFINITY;
    assert_true(
        isnan(sampled(rig, logits, (struct draw){.target = TOKEN_SAMPLED}, args).logprobs[0]));
}

KERNEL_TEST(sample_follows_the_nucleus_distribution, ON_BOTH) {
    enum { ROWS = 2000 };
    static const float SHARES[] = {0.15F, 0.5F, 0.05F, 0.3F}, KEPT[] = {0.15F, 0.5F, 0, 0.3F};
    float logits[64];
    for (size_t token = 0; token < 64; token++)
        logits[token] = token < 4 ? 0.5F * logf(SHARES[token]) : -100;
    struct draw draw = {.sampling = {.temperature = 0.5F, .top_p = 0.9F, .seed = 3},
                        .target = TOKEN_SAMPLED};
    struct samples samples = sampled(
        rig, logits, draw, (struct sample_args){.rows = ROWS, .vocabulary = 64, .candidates = 64});
    int32_t counts[4] = {0};
    for (int32_t row = 0; row < ROWS; row++) {
        assert_in_range(samples.tokens[row], 0, 3);
        counts[samples.tokens[row]]++;
    }
    for (size_t token = 0; token < 4; token++) {
        float mean = ROWS * KEPT[token] / 0.95F;
        assert_true(fabsf((float)counts[token] - mean) <= 4 * sqrtf(mean));
    }
}

KERNEL_TEST(sample_matches_the_reference, ON_CUDA) {
    enum { ROWS = 6 };
    static const struct sampling SAMPLINGS[] = {
        {.top_p = 1},
        {.temperature = 1, .top_p = 1, .seed = 1},
        {.temperature = 1, .top_p = 0.95F, .seed = 2},
        {.temperature = 1.7F, .top_p = 0.2F, .seed = 3, .choice = 2}};
    for (size_t i = 0; i < 2 * COUNT_OF(SAMPLINGS); i++) {
        int32_t vocabulary = i % 2 ? 154880 : 704;
        struct sample_args args = {
            .rows = ROWS, .vocabulary = vocabulary, .candidates = vocabulary - 23};
        struct draw draw = {.sampling = SAMPLINGS[i / 2], .position = 100, .target = TOKEN_SAMPLED};
        float *logits = host_normals(rig, vocabulary, 3);
        struct samples actual = sampled(rig, logits, draw, args),
                       expected = sampled(rig->reference, logits, draw, args);
        assert_memory_equal(actual.tokens, expected.tokens, sizeof(int32_t[ROWS]));
        assert_rows_near(actual.logprobs, expected.logprobs, ROWS, 1, 1e-5);
    }
}
