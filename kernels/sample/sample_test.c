#include "kernels/testing/shards.h"

struct samples {
    int32_t *tokens;
    float *logprobs;
    struct token_value *alternatives;
};

/* Every row has the same logits and its own position. The logits come in as many shards as `args`
 * says, or else in three. */
static struct samples sampled(struct rig *rig, const float *logits, struct draw draw,
                              struct sample_args args) {
    float *rows = host_zeros(rig, (size_t)args.rows * args.vocabulary, sizeof *rows);
    struct draw *draws = host_zeros(rig, args.rows, sizeof *draws);
    for (int32_t row = 0; row < args.rows; row++, draw.position++) {
        memcpy(rows + (size_t)row * args.vocabulary, logits, args.vocabulary * sizeof *logits);
        draws[row] = draw;
    }
    size_t bytes = args.rows * sizeof(float);
    args.logits = put_uneven_shards(rig, rows, args.rows, args.vocabulary * sizeof *rows,
                                    args.logits.ranks ? args.logits.ranks : 3);
    args.draws = put_bytes(rig, draws, args.rows * sizeof *draws);
    args.tokens = poisoned(rig, bytes);
    args.logprobs = poisoned(rig, bytes);
    args.workspace = poisoned(rig, sample_workspace_bytes(args.rows, args.vocabulary));
    size_t pair_bytes = args.rows * sizeof(struct token_value[MAX_ALTERNATIVES]);
    args.alternatives = poisoned(rig, pair_bytes);
    assert_ok(device_finish(&rig->device));
    rig->device.ops->sample(&rig->device, &args);
    assert_digested(rig, args.logits, args.rows);
    return (struct samples){get_bytes(rig, args.tokens, bytes),
                            get_bytes(rig, args.logprobs, bytes),
                            get_bytes(rig, args.alternatives, pair_bytes)};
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

/* The set of tokens that come up, as bits. Tokens 0 to 4 have shares .1, .4, .2, .2 and .1. */
static uint32_t tokens_drawn(struct rig *rig, struct sampling sampling) {
    enum { ROWS = 300 };
    static const float SHARES[] = {0.1F, 0.4F, 0.2F, 0.2F, 0.1F};
    float logits[64];
    for (size_t token = 0; token < 64; token++)
        logits[token] = token < COUNT_OF(SHARES) ? logf(SHARES[token]) : -100;
    sampling.temperature = 1;
    struct samples samples =
        sampled(rig, logits, (struct draw){.sampling = sampling, .target = TOKEN_SAMPLED},
                (struct sample_args){.rows = ROWS, .vocabulary = 64, .candidates = 64});
    uint32_t drawn = 0;
    for (int32_t row = 0; row < ROWS; row++)
        drawn |= 1U << min_i32(samples.tokens[row], 31);
    return drawn;
}

KERNEL_TEST(sample_filters_by_top_k_then_top_p_then_min_p, ON_BOTH) {
    assert_int_equal(tokens_drawn(rig, (struct sampling){.top_p = 1, .top_k = 999}), 0x1F);
    assert_int_equal(tokens_drawn(rig, (struct sampling){.top_p = 1, .top_k = 2}), 0x06);
    assert_int_equal(tokens_drawn(rig, (struct sampling){.top_p = 1, .top_k = 4}), 0x0F);
    assert_int_equal(tokens_drawn(rig, (struct sampling){.top_p = 0.6F}), 0x0E);
    assert_int_equal(tokens_drawn(rig, (struct sampling){.top_p = 0.6F, .top_k = 2}), 0x02);
    assert_int_equal(tokens_drawn(rig, (struct sampling){.top_p = 1, .min_p = 0.3F}), 0x0E);
    assert_int_equal(tokens_drawn(rig, (struct sampling){.top_p = 1, .min_p = 1}), 0x02);
}

/* Token 1 is in the prompt, token 2 is held back and was generated once, and token 4 is biased. */
static int32_t adjusted_choice(struct rig *rig, struct sampling sampling, int32_t drafts) {
    static const int32_t INPUTS[] = {3, 2, 2};
    float logits[64] = {[1] = 9, [2] = 10, [3] = 7, [4] = 1};
    struct tally tallies[2][64] = {
        [1] = {[1].in_prompt = 1, [2] = {.generated = 1, .held_back = 1}, [4].bias = 5}};
    int32_t *row_tokens = poisoned(rig, sizeof INPUTS);
    struct draw draw = {sampling,        .target = TOKEN_SAMPLED, .position = 8,
                        .row = 2,        .drafts = drafts,        .slot = 1,
                        .adjusted = true};
    struct samples samples =
        sampled(rig, logits, draw,
                (struct sample_args){.tallies = put_bytes(rig, tallies, sizeof tallies),
                                     .row_inputs = put_bytes(rig, INPUTS, sizeof INPUTS),
                                     .row_tokens = row_tokens,
                                     .rows = 1,
                                     .vocabulary = 64,
                                     .candidates = 64});
    int32_t token = samples.tokens[0];
    assert_int_equal(((int32_t *)get_bytes(rig, row_tokens, sizeof INPUTS))[2], token);
    float raw = (float)(logits[token] - log(60 + exp(9) + exp(10) + exp(7) + exp(1)));
    assert_rows_near(samples.logprobs, &raw, 1, 1, 1e-5);
    return token;
}

KERNEL_TEST(sample_applies_biases_and_penalties_and_counts_drafts, ON_BOTH) {
    assert_int_equal(adjusted_choice(rig, (struct sampling){.frequency_penalty = 0.4F}, 1), 2);
    assert_int_equal(adjusted_choice(rig, (struct sampling){.frequency_penalty = 0.4F}, 2), 1);
    assert_int_equal(adjusted_choice(rig, (struct sampling){.presence_penalty = 0.9F}, 2), 2);
    assert_int_equal(adjusted_choice(rig, (struct sampling){.presence_penalty = 3}, 0), 1);
    assert_int_equal(adjusted_choice(rig, (struct sampling){.repetition_penalty = 2}, 2), 3);
    assert_int_equal(adjusted_choice(rig, (struct sampling){.repetition_penalty = 2}, 3), 4);
}

KERNEL_TEST(sample_holds_a_token_back_until_its_position, ON_BOTH) {
    assert_int_equal(adjusted_choice(rig, (struct sampling){.held_until = 9}, 0), 1);
    assert_int_equal(adjusted_choice(rig, (struct sampling){.held_until = 9}, 2), 1);
    assert_int_equal(adjusted_choice(rig, (struct sampling){.held_until = 8}, 0), 2);
}

enum { MASKED_ROWS = 24, MASKED_VOCABULARY = 5120, MASKED_CANDIDATES = 5099 };

/* Slot 1 allows every third token, and slot 0 none. */
static struct samples sampled_under_mask(struct rig *rig, const float *logits, struct draw draw) {
    int32_t words = mask_words(MASKED_CANDIDATES);
    uint32_t *masks = host_zeros(rig, 2 * (size_t)words, sizeof *masks);
    for (int32_t token = 0; token < MASKED_CANDIDATES; token += 3)
        masks[words + token / MASK_WORD_BITS] |= 1U << token % MASK_WORD_BITS;
    struct tally *tallies = host_zeros(rig, 2 * (size_t)MASKED_VOCABULARY, sizeof *tallies);
    tallies[MASKED_VOCABULARY + 4].bias = 40;
    tallies[MASKED_VOCABULARY + 6].bias = 30;
    draw.slot = 1;
    draw.target = TOKEN_SAMPLED;
    return sampled(
        rig, logits, draw,
        (struct sample_args){
            .masks = put_bytes(rig, masks, 2 * (size_t)words * sizeof *masks),
            .tallies = put_bytes(rig, tallies, sizeof(struct tally[2][MASKED_VOCABULARY])),
            .rows = MASKED_ROWS,
            .vocabulary = MASKED_VOCABULARY,
            .candidates = MASKED_CANDIDATES});
}

KERNEL_TEST(sample_keeps_an_allowed_choice_and_chooses_again_for_any_other, ON_BOTH) {
    static const struct sampling SAMPLINGS[] = {
        {.top_p = 1},
        {.temperature = 1, .top_p = 1, .seed = 1},
        {.temperature = 2, .top_p = 0.5F, .seed = 2, .top_k = 6, .min_p = 0.01F},
        {.temperature = 2, .top_p = 0.9F, .seed = 3, .top_k = 3000}};
    float *logits = host_normals(rig, MASKED_VOCABULARY, 3);
    float *without_forbidden = host_zeros(rig, MASKED_VOCABULARY, sizeof *logits);
    logits[1] = 12;
    for (int32_t token = 0; token < MASKED_VOCABULARY; token++)
        without_forbidden[token] = token % 3 == 0 ? logits[token] : -1e4F;
    int32_t kept = 0;
    for (size_t i = 0; i < COUNT_OF(SAMPLINGS); i++) {
        struct draw draw = {.sampling = SAMPLINGS[i]};
        struct samples plain = sampled_under_mask(rig, logits, draw);
        struct samples second = sampled_under_mask(rig, without_forbidden, draw);
        draw.masked = true;
        struct samples masked = sampled_under_mask(rig, logits, draw);
        for (int32_t row = 0; row < MASKED_ROWS; row++) {
            int32_t first = plain.tokens[row], token = masked.tokens[row];
            kept += first % 3 == 0;
            assert_int_equal(token, first % 3 == 0 ? first : second.tokens[row]);
            float unmasked = plain.logprobs[row] - logits[first] + logits[token];
            assert_true(fabsf(masked.logprobs[row] - unmasked) < 1e-4F);
        }
        draw.adjusted = true;
        assert_int_equal(sampled_under_mask(rig, logits, draw).tokens[MASKED_ROWS - 1], 6);
    }
    assert_in_range(kept, 1, 3 * MASKED_ROWS);
}

KERNEL_TEST(sample_lists_the_likeliest_candidates_in_order, ON_BOTH) {
    static const int32_t EXPECTED[] = {33, 5, 9, 0, 1};
    float logits[64] = {[5] = 2, [9] = 2, [33] = 2.5F, [60] = 3};
    struct samples samples =
        sampled(rig, logits, (struct draw){.target = 9, .alternatives = COUNT_OF(EXPECTED)},
                (struct sample_args){.rows = 2, .vocabulary = 64, .candidates = 60});
    const struct token_value *second = samples.alternatives + MAX_ALTERNATIVES;
    for (size_t i = 0; i < COUNT_OF(EXPECTED); i++) {
        assert_int_equal(second[i].token, EXPECTED[i]);
        assert_rows_near(&second[i].value, (float[]){samples.logprobs[1] + logits[EXPECTED[i]] - 2},
                         1, 1, 1e-6);
    }
    assert_same_floats(&second[2].value, &samples.logprobs[1], 1);
}

KERNEL_TEST(sample_matches_the_reference, ON_CUDA) {
    enum { ROWS = 6 };
    static const struct sampling SAMPLINGS[] = {
        {.top_p = 1},
        {.temperature = 1, .top_p = 1, .seed = 1},
        {.temperature = 1, .top_p = 0.95F, .seed = 2},
        {.temperature = 2, .top_p = 0.9F, .seed = 4, .top_k = 40, .min_p = 0.01F},
        {.temperature = 1.7F, .top_p = 0.2F, .seed = 3, .choice = 2}};
    for (size_t i = 0; i < 2 * COUNT_OF(SAMPLINGS); i++) {
        int32_t vocabulary = i % 2 ? 154880 : 704;
        struct sample_args args = {
            .rows = ROWS, .vocabulary = vocabulary, .candidates = vocabulary - 23};
        struct draw draw = {.sampling = SAMPLINGS[i / 2],
                            .position = 100,
                            .target = TOKEN_SAMPLED,
                            .alternatives = MAX_ALTERNATIVES};
        float *logits = host_normals(rig, vocabulary, 3);
        struct samples actual = sampled(rig, logits, draw, args),
                       expected = sampled(rig->reference, logits, draw, args);
        assert_memory_equal(actual.tokens, expected.tokens, sizeof(int32_t[ROWS]));
        assert_rows_near(actual.logprobs, expected.logprobs, ROWS, 1, 1e-5);
        for (size_t j = 0; j < (size_t)ROWS * MAX_ALTERNATIVES; j++)
            assert_int_equal(actual.alternatives[j].token, expected.alternatives[j].token);
    }
}

KERNEL_TEST(sample_gives_the_same_bits_from_any_shards, ON_BOTH) {
    enum { ROWS = 5, VOCABULARY = 9008 };
    const float *logits = host_normals(rig, VOCABULARY, 3);
    struct draw draw = {.sampling = {.temperature = 1, .top_p = 0.9F}, .target = TOKEN_SAMPLED};
    struct sample_args args = {
        .logits.ranks = 1, .rows = ROWS, .vocabulary = VOCABULARY, .candidates = VOCABULARY - 5};
    struct samples whole = sampled(rig, logits, draw, args);
    while (++args.logits.ranks <= MAX_RANKS) {
        struct samples cut = sampled(rig, logits, draw, args);
        assert_memory_equal(cut.tokens, whole.tokens, ROWS * sizeof *cut.tokens);
        assert_same_floats(cut.logprobs, whole.logprobs, ROWS);
    }
}

/* On a GPU, the fewer the rows, the more thread blocks share each. */
KERNEL_TEST(sample_gives_a_row_the_same_bits_beside_any_number_of_others, ON_CUDA) {
    enum { VOCABULARY = 40000, FEWEST_ROWS = 4, MOST_ROWS = 128 };
    const float *logits = host_normals(rig, VOCABULARY, 3);
    struct tally *tallies = host_zeros(rig, VOCABULARY, sizeof *tallies);
    uint32_t *mask = host_zeros(rig, mask_words(VOCABULARY), sizeof *mask);
    for (int32_t token = 0; token < VOCABULARY; token += 7) {
        tallies[token].bias = -2;
        mask[token / MASK_WORD_BITS] |= 1U << token % MASK_WORD_BITS;
    }
    struct draw draw = {.sampling = {.temperature = 2, .top_p = 0.6F, .top_k = 900},
                        .target = TOKEN_SAMPLED,
                        .alternatives = MAX_ALTERNATIVES,
                        .adjusted = true,
                        .masked = true};
    struct sample_args args = {.tallies = put_bytes(rig, tallies, VOCABULARY * sizeof *tallies),
                               .masks = put_bytes(rig, mask, mask_words(VOCABULARY) * sizeof *mask),
                               .rows = FEWEST_ROWS,
                               .vocabulary = VOCABULARY,
                               .candidates = VOCABULARY - 5};
    struct samples few = sampled(rig, logits, draw, args);
    while ((args.rows *= 2) <= MOST_ROWS) {
        struct samples many = sampled(rig, logits, draw, args);
        assert_memory_equal(many.tokens, few.tokens, FEWEST_ROWS * sizeof *few.tokens);
        assert_same_floats(many.logprobs, few.logprobs, FEWEST_ROWS);
        for (int32_t i = 0; i < FEWEST_ROWS * MAX_ALTERNATIVES; i++)
            assert_int_equal(many.alternatives[i].token, few.alternatives[i].token);
    }
}
