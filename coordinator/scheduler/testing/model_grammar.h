/* A grammar for simulations, with the matcher that the scheduler calls. Which tokens it allows
 * hangs on every token that it has taken, so one that is fed twice or skipped changes a reply. */
#ifndef COORDINATOR_SCHEDULER_TESTING_MODEL_GRAMMAR_H
#define COORDINATOR_SCHEDULER_TESTING_MODEL_GRAMMAR_H

#include "coordinator/text/grammar/matcher.h"

struct grammar {
    int32_t forbidden_odds; /* One token in so many is forbidden. With 1, the grammar is stuck. */
    int32_t mask_words;     /* at least enough for MODEL_VOCABULARY */
};

#endif
