/* Chooses each row's token, or takes the one it is given, and reports its log-probability: the
 * log-softmax over the whole row, before temperature. That is NaN if any logit is not finite.
 *
 * At temperature 0 the choice is the largest logit, ties to the lower token. Otherwise it is the
 * largest logit / temperature + Gumbel noise in the nucleus: the tokens for which strictly larger
 * logits hold less than top_p of the mass. */
#ifndef KERNELS_SAMPLE_SAMPLE_H
#define KERNELS_SAMPLE_SAMPLE_H

#include <math.h>

#include "kernels/operation.h"
#include "proto/message.h"

struct draw {
    struct sampling sampling;
    int32_t position; /* of the row */
    int32_t target;   /* a token, or TOKEN_SAMPLED */
};

struct sample_args {
    const float *logits;      /* [rows][vocabulary] */
    const struct draw *draws; /* [rows] */
    int32_t *tokens;          /* [rows]; needs no alignment */
    float *logprobs;          /* [rows]; needs no alignment */
    int32_t rows, vocabulary;
    int32_t candidates; /* tokens from this one on are never chosen */
};

PORTABLE uint64_t noise_key(const struct draw *draw) {
    return counted_bits(counted_bits(scramble(draw->sampling.seed), draw->sampling.choice),
                        draw->position);
}

/* The large values, which decide, come from small uniforms, where a float is precise. */
PORTABLE float gumbel_noise(uint64_t key, int32_t token) {
    float uniform = ((float)(uint32_t)(counted_bits(key, token) >> 32) + 0.5F) * 0x1p-32F;
    return -logf(-log1pf(-fminf(uniform, 0x1.fffffep-1F)));
}

DECLARE_OPERATION(sample);

#endif
