#include "coordinator/ops/bench/projection.h"

/* The projection is of a whole step of 8,192 rows, which ends at position 32,768. */
enum { SHORTEST_PROJECTED_PROMPT = 8192, LONGEST_PROJECTED_PROMPT = 32768 };

static const struct projection PROJECTIONS[PRECISION_PRESETS][MAX_RANKS + 1] = {
    [PRECISION_STORED] = {[2] = {0, 0, 18, 25}, [3] = {0, 0, 25, 33}, [4] = {3150, 4312, 32, 40}},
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
    return projection.prefill_most > 0 && prefill->tokens >= SHORTEST_PROJECTED_PROMPT &&
           prefill->tokens <= LONGEST_PROJECTED_PROMPT;
}

bool projects_decode(struct projection projection, const struct decode_result *decode) {
    return projection.stream_without_drafts > 0 && decode->streams == 1;
}
