#include "coordinator/ops/eval/scores.h"

#include <math.h>
#include <stdbool.h>
#include <string.h>

/* Float32 log-probabilities do not resolve a smaller remainder than this. */
static const double LEAST_REMAINDER = 1e-6;

double mean_nll(const struct token_score *scores, int32_t count) {
    double sum = 0;
    for (int32_t i = 0; i < count; i++)
        sum -= scores[i].logprob;
    return sum / count;
}

static bool same_bits(const void *a, const void *b) {
    return memcmp(a, b, sizeof(struct token_score)) == 0;
}

int32_t first_difference(const struct token_score *a, const struct token_score *b, int32_t count) {
    for (int32_t i = 0; i < count; i++)
        if (!same_bits(&a[i], &b[i]))
            return i;
    return NO_DIFFERENCE;
}

static const struct token_value *find_in_top(const struct token_score *score, int32_t token) {
    for (int32_t i = 0; i < TOP_TOKENS; i++)
        if (score->top[i].token == token)
            return &score->top[i];
    return NULL;
}

/* Returns KL(saved || score). Each token that is in both tops is one outcome, and all the others
 * together are one more. Merging outcomes never raises a divergence, so this is a lower bound of
 * the one over the whole vocabulary. */
static double top_kl(const struct token_score *saved, const struct token_score *score,
                     double *coverage) {
    double kl = 0, saved_mass = 0, mass = 0;
    for (const struct token_value *before = saved->top; before < saved->top + TOP_TOKENS;
         before++) {
        const struct token_value *after = find_in_top(score, before->token);
        if (after == NULL)
            continue;
        double probability = exp((double)before->value);
        kl += probability * ((double)before->value - after->value);
        saved_mass += probability;
        mass += exp((double)after->value);
    }
    *coverage = fmin(saved_mass, 1);
    double saved_remainder = fmax(1 - saved_mass, LEAST_REMAINDER);
    return fmax(kl + saved_remainder * log(saved_remainder / fmax(1 - mass, LEAST_REMAINDER)), 0);
}

struct divergence measure_divergence(const struct token_score *saved,
                                     const struct token_score *scores, int32_t count) {
    struct divergence result = {.nll_change = mean_nll(scores, count) - mean_nll(saved, count),
                                .first_difference = first_difference(saved, scores, count)};
    double squares = 0;
    for (int32_t i = 0; i < count; i++) {
        double deviation = (double)saved[i].logprob - scores[i].logprob - result.nll_change;
        double coverage, kl = top_kl(&saved[i], &scores[i], &coverage);
        squares += deviation * deviation;
        result.top1_agreement += saved[i].top[0].token == scores[i].top[0].token;
        result.kl += kl;
        result.largest_kl = fmax(result.largest_kl, kl);
        result.kl_coverage += coverage;
        result.differing_tokens += !same_bits(&saved[i], &scores[i]);
    }
    result.nll_change_error = count > 1 ? sqrt(squares / (count - 1) / count) : 0;
    result.top1_agreement /= count;
    result.kl /= count;
    result.kl_coverage /= count;
    return result;
}
