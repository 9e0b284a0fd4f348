/* Runs a scenario. Each trial answers its requests through its faults, and then again without any
 * and without the cache. */
#ifndef COORDINATOR_OPS_CHAOS_CAMPAIGN_H
#define COORDINATOR_OPS_CHAOS_CAMPAIGN_H

#include <time.h>

#include "coordinator/ops/chaos/scenario.h"
#include "coordinator/ops/chaos/workload.h"

enum trial_verdict {
    TRIAL_SAME,
    TRIAL_DIFFERENT,
    TRIAL_ERROR,    /* a request failed, or a new coordinator could not start */
    TRIAL_MISSED,   /* no fault struck */
    TRIAL_STUCK,    /* the trial ran out of time, which ends the campaign */
    TRIAL_UNCACHED, /* the replies were right, but a history that should have lasted was lost */
};

/* Times are from the campaign's start, and 0 for what did not happen. */
struct trial_outcome {
    enum trial_verdict verdict;
    int64_t began_ms, struck_ms, noticed_ms, resumed_ms, ended_ms;
    int32_t blows_struck;
    int64_t replayed_tokens, cached_tokens, disk_tokens, sequence_parallel_steps;
};

struct campaign_report {
    const char *model;
    time_t date; /* of the start */
    struct workload_size size;
    struct hello workers[MAX_RANKS]; /* by rank, as the first trial found them */
    int32_t ranks;                   /* 0 before it */
    struct scenario scenario;
    struct trial_outcome *outcomes; /* with room for every trial */
    int32_t count;                  /* of the trials that are over */
};

const char *verdict_name(enum trial_verdict verdict);

/* Runs the loop until the report's scenario is over, or something else breaks the loop, and fills
 * in the workers and the outcomes. A trial's verdict is not a failure of this call. */
struct status campaign_run(struct event_base *loop, const struct model *model,
                           const struct engine_config *engine, double trial_limit_s,
                           struct campaign_report *report);

#endif
