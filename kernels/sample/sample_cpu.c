#include "kernels/sample/sample.h"

static int32_t largest(const float *logits, int32_t count) {
    uint64_t best = 0;
    for (int32_t token = 0; token < count; token++) {
        uint64_t rank = choice_rank(logits[token], token);
        best = rank > best ? rank : best;
    }
    return choice_index(best);
}

/* Of the logits above `floor`, relative to `top`. */
static double mass_above(const float *logits, int32_t count, float floor, float top,
                         float temperature) {
    double mass = 0;
    for (int32_t token = 0; token < count; token++)
        mass += logits[token] > floor ? expf((logits[token] - top) / temperature) : 0;
    return mass;
}

/* The winner among all tokens also wins in the nucleus, if it lies there. If it does not, no token
 * with a logit as low does, and the contest is repeated without them. */
static int32_t choose(const float *logits, int32_t count, const struct draw *draw) {
    int32_t greedy = largest(logits, count);
    float temperature = draw->sampling.temperature, top = logits[greedy], floor = -INFINITY;
    if (temperature == 0)
        return greedy;
    double nucleus = draw->sampling.top_p * mass_above(logits, count, floor, top, temperature);
    uint64_t key = noise_key(draw);
    for (;;) {
        uint64_t best = 0;
        for (int32_t token = 0; token < count; token++) {
            if (logits[token] <= floor)
                continue;
            uint64_t rank =
                choice_rank((logits[token] - top) / temperature + gumbel_noise(key, token), token);
            best = rank > best ? rank : best;
        }
        floor = logits[choice_index(best)];
        if (floor == top || draw->sampling.top_p >= 1 ||
            mass_above(logits, count, floor, top, temperature) < nucleus)
            return choice_index(best);
    }
}

static bool all_finite(const float *logits, int32_t count) {
    for (int32_t token = 0; token < count; token++)
        if (!isfinite(logits[token]))
            return false;
    return true;
}

void sample_cpu(struct device *device, const struct sample_args *args) {
    (void)device;
    for (size_t row = 0; row < (size_t)args->rows; row++) {
        const float *logits = args->logits + row * args->vocabulary;
        int32_t token = args->draws[row].target;
        if (!all_finite(logits, args->vocabulary)) {
            args->tokens[row] = max_i32(token, 0);
            args->logprobs[row] = NAN;
            continue;
        }
        if (token == TOKEN_SAMPLED)
            token = choose(logits, args->candidates, &args->draws[row]);
        float top = logits[largest(logits, args->vocabulary)];
        double mass = mass_above(logits, args->vocabulary, -INFINITY, top, 1);
        args->tokens[row] = token;
        args->logprobs[row] = (float)(logits[token] - top - log(mass));
    }
}
