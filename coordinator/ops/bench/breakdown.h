/* Where one step's time went, as the mean over the steps of a kind that were profiled. */
#ifndef COORDINATOR_OPS_BENCH_BREAKDOWN_H
#define COORDINATOR_OPS_BENCH_BREAKDOWN_H

#include "coordinator/ops/bench/results.h"

/* One more part than there are kinds of work has what lies between the launches. */
enum { MAX_PARTS = WORK_KINDS + 1 };

struct part_on_rank {
    double launches, ms, received_bytes;
};

struct step_part {
    int32_t kind;            /* an enum work_kind, or WORK_KINDS for the rest */
    const char *key, *label; /* for scripts and for people */
    const char *transport;   /* NULL unless the part crosses the links */
    struct part_on_rank ranks[MAX_RANKS];
    double share; /* of all the ranks' time */
};

struct breakdown {
    int32_t steps, ranks;
    double rows, ms[MAX_RANKS];
    struct step_part parts[MAX_PARTS]; /* Those that did not run are left out. */
    int32_t part_count;
};

/* Returns false if no step of this kind was profiled. */
bool break_down(const struct bench_results *results, enum step_kind kind,
                struct breakdown *breakdown);

#endif
