/* What the model said of each token of a text, and the figures that follow from that. All
 * logarithms are natural. docs/eval.md gives the methods. */
#ifndef COORDINATOR_OPS_EVAL_SCORES_H
#define COORDINATOR_OPS_EVAL_SCORES_H

#include "proto/model/limits.h"
#include "proto/model/sampling.h"

enum { TOP_TOKENS = 20, NO_DIFFERENCE = -1 };
_Static_assert((int)TOP_TOKENS <= MAX_ALTERNATIVES, "a row can report its top tokens");

/* Saved runs hold this struct as it is. */
struct token_score {
    float logprob;                      /* of the text's own token */
    struct token_value top[TOP_TOKENS]; /* The likeliest token in its place comes first. */
};

/* A divergence compares a run with a saved one. Its figures are means over the tokens. */
struct divergence {
    double nll_change, nll_change_error; /* The error is the change's standard error. */
    double top1_agreement;               /* from 0 to 1 */
    double kl, largest_kl;               /* The second is one token's. */
    double kl_coverage;       /* The saved run gave this probability to the tokens in both tops. */
    int32_t differing_tokens; /* This many scores differ in some bit. */
    int32_t first_difference; /* or NO_DIFFERENCE */
};

/* Each function takes `count` scores of each run, which is at least 1. */

double mean_nll(const struct token_score *scores, int32_t count);

/* Returns the index of the first score that differs in any bit, or NO_DIFFERENCE. */
int32_t first_difference(const struct token_score *a, const struct token_score *b, int32_t count);

struct divergence measure_divergence(const struct token_score *saved,
                                     const struct token_score *scores, int32_t count);

#endif
