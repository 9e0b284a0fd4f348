#include "kernels/device/device.h"

/* A field holds the tokens in the running: those of the first `count` whose rank is at least
 * `least`. */
struct field {
    const float *logits;
    int32_t count;
    uint64_t least;
};

/* Returns the best rank below `limit`, or 0. */
static uint64_t best_below(const float *logits, int32_t count, uint64_t limit) {
    uint64_t best = 0;
    for (int32_t token = 0; token < count; token++) {
        uint64_t rank = choice_rank(logits[token], token);
        best = rank > best && rank < limit ? rank : best;
    }
    return best;
}

static float largest(const float *logits, int32_t count) {
    return logits[choice_index(best_below(logits, count, UINT64_MAX))];
}

/* Finds, bit by bit, a rank that exactly k tokens reach. */
static uint64_t top_k_cutoff(const float *logits, int32_t count, int32_t k) {
    uint64_t least = 0;
    for (int32_t bit = 63, reach = count; bit >= 0 && reach > k; bit--) {
        uint64_t tried = least | UINT64_C(1) << bit;
        int32_t reaching = 0;
        for (int32_t token = 0; token < count; token++)
            reaching += choice_rank(logits[token], token) >= tried;
        if (reaching >= k) {
            least = tried;
            reach = reaching;
        }
    }
    return least;
}

static bool runs(struct field field, int32_t token, float floor) {
    return field.logits[token] > floor && choice_rank(field.logits[token], token) >= field.least;
}

/* Returns the mass of the logits above `floor`, relative to `top`. */
static double mass_above(struct field field, float floor, float top, float temperature) {
    double mass = 0;
    for (int32_t token = 0; token < field.count; token++)
        mass += runs(field, token, floor) ? expf((field.logits[token] - top) / temperature) : 0;
    return mass;
}

/* The winner among all tokens also wins in the nucleus, if it lies there. If it does not, no token
 * with a logit as low does, and the contest is repeated without them. */
static int32_t choose(const float *logits, int32_t count, const struct draw *draw) {
    const struct sampling *sampling = &draw->sampling;
    int32_t greedy = choice_index(best_below(logits, count, UINT64_MAX));
    float temperature = sampling->temperature, top = logits[greedy], floor = -INFINITY;
    if (temperature == 0)
        return greedy;
    struct field field = {logits, count,
                          sampling->top_k > 0 ? top_k_cutoff(logits, count, sampling->top_k) : 0};
    double nucleus = sampling->top_p * mass_above(field, floor, top, temperature);
    float least_lead = logf(sampling->min_p);
    uint64_t key = noise_key(draw);
    for (;;) {
        uint64_t best = 0;
        for (int32_t token = 0; token < count; token++) {
            float lead = (logits[token] - top) / temperature;
            if (!runs(field, token, floor) || lead < least_lead)
                continue;
            uint64_t rank = choice_rank(lead + gumbel_noise(key, token), token);
            best = rank > best ? rank : best;
        }
        floor = logits[choice_index(best)];
        if (floor == top || sampling->top_p >= 1 ||
            mass_above(field, floor, top, temperature) < nucleus)
            return choice_index(best);
    }
}

static const float *adjust(const struct sample_args *args, size_t row, const float *logits) {
    const struct draw *draw = &args->draws[row];
    if (!draw->adjusted)
        return logits;
    float *adjusted = args->workspace + row * args->vocabulary;
    const struct tally *tallies = args->tallies + (size_t)draw->slot * args->vocabulary;
    for (int32_t token = 0; token < args->vocabulary; token++)
        adjusted[token] = adjusted_logit(logits[token], draw, tallies[token]);
    for (int32_t i = 0; i < draw->drafts; i++)
        adjust_for_draft(args, row, i);
    return adjusted;
}

static int32_t choose_allowed(const struct sample_args *args, size_t row, const float *raw_logits) {
    const struct draw *draw = &args->draws[row];
    const float *logits = adjust(args, row, raw_logits);
    int32_t choice = choose(logits, args->candidates, draw);
    if (!draw->masked || mask_allows(mask_of(args, draw), choice))
        return choice;
    float *masked = args->workspace + row * args->vocabulary;
    for (int32_t token = 0; token < args->candidates; token++)
        masked[token] = mask_allows(mask_of(args, draw), token) ? logits[token] : -INFINITY;
    return choose(masked, args->candidates, draw);
}

static bool all_finite(const float *logits, int32_t count) {
    for (int32_t token = 0; token < count; token++)
        if (!isfinite(logits[token]))
            return false;
    return true;
}

static void sample_row(const struct sample_args *args, size_t row) {
    const struct draw *draw = &args->draws[row];
    float *logits = args->workspace + (size_t)args->rows * args->vocabulary;
    copy_gathered_row(logits, &args->logits, row);
    for (int32_t i = 0; i < draw->alternatives; i++)
        args->alternatives[row * MAX_ALTERNATIVES + i] = (struct token_value){0};
    args->tokens[row] = max_i32(draw->target, 0);
    if (args->logprobs)
        args->logprobs[row] = NAN;
    if (!all_finite(logits, args->vocabulary))
        return;
    if (draw->target == TOKEN_SAMPLED)
        args->tokens[row] = choose_allowed(args, row, logits);
    if (!args->logprobs)
        return;
    float top = largest(logits, args->vocabulary);
    double log_mass =
        log(mass_above((struct field){logits, args->vocabulary, 0}, -INFINITY, top, 1));
    args->logprobs[row] = (float)(logits[args->tokens[row]] - top - log_mass);
    uint64_t rank = UINT64_MAX;
    for (int32_t i = 0; i < min_i32(draw->alternatives, args->candidates); i++) {
        rank = best_below(logits, args->candidates, rank);
        args->alternatives[row * MAX_ALTERNATIVES + i] =
            alternative_of(choice_index(rank), logits[choice_index(rank)] - top - log_mass);
    }
}

void sample_cpu(struct device *device, const struct sample_args *args) {
    assemble_cpu(device, &(struct assemble_args){args->logits, NULL, args->rows});
    for (size_t row = 0; row < (size_t)args->rows; row++) {
        sample_row(args, row);
        if (args->row_tokens)
            args->row_tokens[args->draws[row].row] = args->tokens[row];
    }
}
