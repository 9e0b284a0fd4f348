#include "coordinator/ops/eval/scores.h"

#include <math.h>

#include "base/testing.h"

enum { VOCABULARY = 50 };

/* Token `best` is the likeliest, and each next one around the vocabulary is `ratio` as likely. */
static double probability(int32_t token, int32_t best, double ratio) {
    return pow(ratio, (token - best + VOCABULARY) % VOCABULARY) * (1 - ratio) /
           (1 - pow(ratio, VOCABULARY));
}

static struct token_score geometric_score(int32_t best, double ratio) {
    struct token_score score = {.logprob = (float)log(probability(1, best, ratio))};
    for (int32_t i = 0; i < TOP_TOKENS; i++) {
        int32_t token = (best + i) % VOCABULARY;
        score.top[i] = (struct token_value){token, (float)log(probability(token, best, ratio))};
    }
    return score;
}

static double whole_kl(int32_t saved_best, double saved_ratio, int32_t best, double ratio) {
    double kl = 0;
    for (int32_t token = 0; token < VOCABULARY; token++) {
        double saved = probability(token, saved_best, saved_ratio);
        kl += saved * log(saved / probability(token, best, ratio));
    }
    return kl;
}

static double kl_of(int32_t saved_best, double saved_ratio, int32_t best, double ratio) {
    struct token_score saved = geometric_score(saved_best, saved_ratio);
    struct token_score score = geometric_score(best, ratio);
    return measure_divergence(&saved, &score, 1).kl;
}

TEST(a_run_does_not_diverge_from_itself) {
    const struct token_score scores[] = {geometric_score(0, 0.9), geometric_score(3, 1e-6)};
    struct divergence found = measure_divergence(scores, scores, 2);
    assert_true(found.nll_change == 0 && found.nll_change_error == 0 && found.kl == 0);
    assert_true(found.top1_agreement == 1 && found.differing_tokens == 0);
    assert_int_equal(found.first_difference, NO_DIFFERENCE);
}

TEST(kl_is_whole_where_the_tops_hold_all_the_mass) {
    assert_true(fabs(kl_of(0, 0.2, 0, 0.4) - whole_kl(0, 0.2, 0, 0.4)) < 1e-6);
    assert_true(fabs(kl_of(0, 0.4, 0, 0.2) - whole_kl(0, 0.4, 0, 0.2)) < 1e-6);
}

TEST(kl_is_otherwise_a_lower_bound) {
    for (int32_t best = 0; best < TOP_TOKENS; best++) {
        double kl = kl_of(0, 0.9, best, 0.8);
        assert_true(kl > 0 && kl < whole_kl(0, 0.9, best, 0.8));
    }
}

TEST(the_figures_are_means_over_tokens) {
    struct token_score saved[4], scores[4];
    for (int32_t i = 0; i < 4; i++) {
        saved[i] = scores[i] = geometric_score(0, 0.5);
        saved[i].logprob = scores[i].logprob = -1;
    }
    scores[1].top[TOP_TOKENS - 1].value = nextafterf(saved[1].top[TOP_TOKENS - 1].value, 0);
    scores[3] = geometric_score(1, 0.5);
    scores[3].logprob = -3;
    struct divergence found = measure_divergence(saved, scores, 4);
    assert_true(mean_nll(scores, 4) == 1.5 && found.nll_change == 0.5);
    assert_true(found.nll_change_error == 0.5 && found.top1_agreement == 0.75);
    assert_true(found.first_difference == 1 && found.differing_tokens == 2);
    assert_true(found.largest_kl > 1 && fabs(found.kl - found.largest_kl / 4) < 1e-6);
    assert_true(fabs(found.kl_coverage - 0.875) < 1e-5);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_run_does_not_diverge_from_itself),
        cmocka_unit_test(kl_is_whole_where_the_tops_hold_all_the_mass),
        cmocka_unit_test(kl_is_otherwise_a_lower_bound),
        cmocka_unit_test(the_figures_are_means_over_tokens),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
