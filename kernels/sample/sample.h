/* Chooses each row's token, or takes the one it is given, and reports its log-probability: the
 * log-softmax over the whole row, before anything below. That is NaN if any logit is not finite.
 *
 * The logits are first adjusted by biases and penalties. At temperature 0 the choice is the
 * largest, ties to the lower token. Otherwise it is the largest logit / temperature + Gumbel noise
 * among the tokens that pass three filters in turn:
 *
 *     top_k  the k largest, ties to the lower token
 *     top_p  strictly larger logits hold less than top_p of the mass that is left
 *     min_p  at least min_p times as likely as the likeliest
 *
 * If a masked draw's choice is not in its slot's mask, the choice is made again, with the same
 * noise, as if the mask's tokens were the only ones. A choice that is in the mask stands, so a row
 * gives the same token whether it has its mask at once or is run again after a forbidden one. */
#ifndef KERNELS_SAMPLE_SAMPLE_H
#define KERNELS_SAMPLE_SAMPLE_H

#include <float.h>
#include <math.h>

#include "kernels/rowwise/assemble.h"
#include "proto/model/sampling.h"

/* A tally is what a sequence's request and text say of one token. */
struct tally {
    float bias;
    uint32_t in_prompt : 1, held_back : 1, generated : 30;
};

struct draw {
    struct sampling sampling;
    int32_t position; /* of the row */
    int32_t target;   /* a token, or TOKEN_SAMPLED */
    int32_t alternatives;
    int32_t row;    /* in the step */
    int32_t drafts; /* the inputs of this many rows, up to `row`, count as generated too */
    int32_t slot;
    bool adjusted; /* by the slot's tallies */
    bool masked;   /* by the slot's mask, which allows some candidate */
};

/* What no draw needs may be NULL. Arrays of tokens and log-probabilities need no alignment. */
struct sample_args {
    struct gathered logits;   /* [rows][vocabulary], float32 */
    const struct draw *draws; /* [rows] */
    int32_t *tokens;          /* [rows] */
    float *logprobs;          /* [rows]; without it, no draw has alternatives */
    /* [rows][MAX_ALTERNATIVES]: the likeliest tokens before adjustment, best first. Zeros where
     * there are too few, and for a row that is not finite. */
    struct token_value *alternatives;
    const struct tally *tallies; /* [slots][vocabulary] */
    const uint32_t *masks;       /* [slots][mask_words(candidates)] */
    const int32_t *row_inputs;   /* by the step's rows */
    int32_t *row_tokens;         /* if given, each token is also written here, at its draw's row */
    float *workspace;            /* sample_workspace_bytes() */
    int32_t rows, vocabulary;
    int32_t candidates; /* tokens from this one on are never chosen */
};

/* Each adjusted or masked draw has a row of the workspace, and the CPU joins shards in one more. */
static inline size_t sample_workspace_bytes(int32_t rows, int32_t vocabulary) {
    return sizeof(float) * (rows + 1) * vocabulary;
}

/* The result leaves room to subtract another and divide by a temperature. */
PORTABLE float adjusted_logit(float logit, const struct draw *draw, struct tally tally) {
    const struct sampling *sampling = &draw->sampling;
    float repetition = sampling->repetition_penalty;
    logit += tally.held_back && draw->position < sampling->held_until ? BIAS_BANNED : tally.bias;
    if (repetition != 0 && (tally.in_prompt || tally.generated))
        logit = logit > 0 ? logit / repetition : logit * repetition;
    if (tally.generated)
        logit -= sampling->frequency_penalty * (float)tally.generated + sampling->presence_penalty;
    return fminf(fmaxf(logit, -1e30F), 1e30F);
}

/* Adjusts again the logit of a row's draft number `index`, counting the drafts in. */
PORTABLE void adjust_for_draft(const struct sample_args *args, size_t row, int32_t index) {
    const struct draw *draw = &args->draws[row];
    const int32_t *drafts = args->row_inputs + draw->row + 1 - draw->drafts;
    int32_t token = drafts[index];
    struct tally tally = args->tallies[(size_t)draw->slot * args->vocabulary + token];
    for (int32_t i = 0; i < draw->drafts; i++)
        tally.generated += drafts[i] == token;
    float logit = *(const float *)gathered_at(&args->logits, row, token * sizeof(float));
    args->workspace[row * args->vocabulary + token] = adjusted_logit(logit, draw, tally);
}

PORTABLE int32_t mask_words(int32_t candidates) {
    return (candidates + MASK_WORD_BITS - 1) / MASK_WORD_BITS;
}

PORTABLE const uint32_t *mask_of(const struct sample_args *args, const struct draw *draw) {
    return args->masks + (size_t)draw->slot * mask_words(args->candidates);
}

PORTABLE bool mask_allows(const uint32_t *mask, int32_t token) {
    return mask[token / MASK_WORD_BITS] >> token % MASK_WORD_BITS & 1;
}

PORTABLE struct token_value alternative_of(int32_t token, double logprob) {
    struct token_value pair = {token, fmaxf((float)logprob, -FLT_MAX)};
    return pair;
}

PORTABLE uint64_t noise_key(const struct draw *draw) {
    return counted_bits(counted_bits(scramble(draw->sampling.seed), draw->sampling.choice),
                        draw->position);
}

/* The large values, which decide, come from small uniforms, where a float is precise. */
PORTABLE float gumbel_noise(uint64_t key, int32_t token) {
    float uniform = ((float)(uint32_t)(counted_bits(key, token) >> 32) + 0.5F) * 0x1p-32F;
    return -logf(-log1pf(-fminf(uniform, 0x1.fffffep-1F)));
}

#endif
