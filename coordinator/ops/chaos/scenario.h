/* What a campaign does to its workers. A trial is spelled SEED/KIND:RANK:PHASE, with a second fault
 * after a plus sign, and a scenario is trials between commas. The seed may be left out. */
#ifndef COORDINATOR_OPS_CHAOS_SCENARIO_H
#define COORDINATOR_OPS_CHAOS_SCENARIO_H

#include "proto/message.h"

enum { MAX_BLOWS = 2, MAX_TRIALS = 100000 };

extern const char *const FAULT_NAMES[], *const PHASE_NAMES[]; /* each ends with NULL */

struct blow {
    enum fault_kind kind;
    int32_t rank;
};

/* A trial's faults strike at the same moment. The seed gives that moment, and the requests. */
struct trial {
    uint32_t seed;
    enum fault_phase phase;
    struct blow blows[MAX_BLOWS];
    int32_t blow_count;
};

struct scenario {
    struct trial *trials; /* the caller frees them */
    int32_t count;
};

struct trial_text {
    char text[64];
};

struct trial_text spell_trial(const struct trial *trial);

/* Gives the next random number of the series that `*state` names, below `limit`. */
uint32_t draw(uint64_t *state, uint32_t limit);

struct status scenario_parse(const char *text, uint64_t seed, int32_t ranks,
                             struct scenario *scenario);

/* `list` has the faults to draw from, between commas; NULL is all. */
struct status scenario_draw(const char *list, uint64_t seed, int32_t ranks, int32_t count,
                            struct scenario *scenario);

#endif
