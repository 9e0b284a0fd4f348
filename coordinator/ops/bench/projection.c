#include "coordinator/ops/bench/projection.h"

/* The projection is of a whole step of 8,192 rows, which ends at position 32,768. */
enum { SHORTEST_PROJECTED_PROMPT = 8192, LONGEST_PROJECTED_PROMPT = 32768 };

static const struct projection PROJECTIONS[PRECISION_PRESETS][MAX_RANKS + 1] = {
    [PRECISION_STORED] =
        {[2] = {1845, 2614, 19, 29}, [3] = {2282, 3511, 26, 39}, [4] = {3206, 4339, 33, 46}},
    [PRECISION_BALANCED] =
        {[2] = {1844, 2613, 27, 34}, [3] = {2280, 3508, 30, 46}, [4] = {3204, 4335, 41, 51}},
    [PRECISION_FAST] =
        {[2] = {2105, 3626, 24, 19}, [3] = {2692, 4791, 29, 22}, [4] = {3880, 6205, 36, 29}},
};

struct projection projection_for(const struct bench_subject *subject) {
    for (enum precision_preset preset = 0; preset < PRECISION_PRESETS; preset++) {
        struct precision precision = preset_precision(preset);
        if (subject->has_real_shape && same_precision(&precision, &subject->precision))
            return PROJECTIONS[preset][subject->ranks];
    }
    return (struct projection){0};
}

bool projects_prefill(struct projection projection, const struct prefill_result *prefill) {
    return projects_anything(projection) && prefill->tokens >= SHORTEST_PROJECTED_PROMPT &&
           prefill->tokens <= LONGEST_PROJECTED_PROMPT;
}

bool projects_decode(struct projection projection, const struct decode_result *decode) {
    return projects_anything(projection) && decode->streams == 1;
}
