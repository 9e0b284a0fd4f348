/* Runs a scenario. Each trial answers its requests through its faults, and then again without any
 * and without the cache. */
#ifndef COORDINATOR_OPS_CHAOS_CAMPAIGN_H
#define COORDINATOR_OPS_CHAOS_CAMPAIGN_H

#include "coordinator/engine/engine.h"
#include "coordinator/ops/chaos/scenario.h"

enum trial_verdict {
    TRIAL_SAME,
    TRIAL_DIFFERENT,
    TRIAL_ERROR,  /* a request failed */
    TRIAL_MISSED, /* no fault struck */
    TRIAL_STUCK,  /* it ran out of time, which ends the campaign */
};

/* Times are from the campaign's start, and 0 for what did not happen. */
struct trial_outcome {
    enum trial_verdict verdict;
    int64_t began_ms, struck_ms, noticed_ms, resumed_ms, ended_ms;
    int32_t blows_struck;
    int64_t replayed_tokens;
};

struct campaign_config {
    struct scenario scenario;
    double trial_limit_s;
    void (*finished)(const struct trial *trial, const struct trial_outcome *outcome);
};

/* Runs the loop until the scenario is over, or something else breaks it. `outcomes` has room for
 * every trial, and `*count` of them are filled. A trial's verdict is not a failure of this call. */
struct status campaign_run(struct event_base *loop, const struct model *model,
                           const struct engine_config *engine, const struct campaign_config *config,
                           struct trial_outcome *outcomes, int32_t *count);

#endif
