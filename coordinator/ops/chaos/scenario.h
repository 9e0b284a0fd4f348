/* What a campaign does to its group. A trial is spelled SEED/KIND:RANK:PHASE, with a second fault
 * after a plus sign, and a scenario is trials between commas. The seed may be left out. Only a
 * fault of one worker has a rank, and a fault of the disks has no phase either. */
#ifndef COORDINATOR_OPS_CHAOS_SCENARIO_H
#define COORDINATOR_OPS_CHAOS_SCENARIO_H

#include "proto/message.h"

enum { MAX_BLOWS = 2, MAX_TRIALS = 100000 };

enum target { TARGET_WORKER, TARGET_COORDINATOR, TARGET_GROUP, TARGET_DISKS };

struct blow_kind {
    const char *name;
    enum target target;
    enum fault_kind fault; /* that the target suffers */
};

enum { BLOW_KINDS = 12 };
extern const struct blow_kind KINDS_OF_BLOW[BLOW_KINDS];

/* A blow is one fault of a trial. */
struct blow {
    const struct blow_kind *kind;
    int32_t rank; /* 0 unless the target is a worker */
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
    bool is_default; /* The user has named neither trials nor faults. */
    uint64_t seed;
};

struct trial_text {
    char text[64];
};

struct trial_text spell_trial(const struct trial *trial);

bool trial_strikes(const struct trial *trial, enum target target);

/* Whether the trial does more than strike single workers. Its requests then continue conversations
 * that the cache has. */
bool trial_tries_the_cache(const struct trial *trial);

/* Gives the next random number of the series that `*state` names, below `limit`. */
uint32_t draw(uint64_t *state, uint32_t limit);

struct status scenario_parse(const char *text, uint64_t seed, int32_t ranks,
                             struct scenario *scenario);

/* `list` has the faults to draw from, between commas; NULL is all. */
struct status scenario_draw(const char *list, uint64_t seed, int32_t ranks, int32_t count,
                            struct scenario *scenario);

/* The group has no disk cache. Draws a default scenario again without the disks' faults, and fails
 * if the user has asked for one of those. */
struct status scenario_leave_out_disks(struct scenario *scenario, int32_t ranks);

#endif
