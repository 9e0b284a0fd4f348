/* Flags with which a model would fit, or would get more of its context. */
#ifndef COORDINATOR_OPS_PLAN_ALTERNATIVES_H
#define COORDINATOR_OPS_PLAN_ALTERNATIVES_H

#include "coordinator/engine/config.h"
#include "coordinator/ops/plan/forecast.h"

enum { MAX_ALTERNATIVE_PLANS = 16 };

struct alternatives {
    struct alternative {
        char flags[128];
        int32_t context;
    } items[MAX_ALTERNATIVE_PLANS];
    int32_t count;
};

/* Plans each change to `config`, and keeps those that give more than its `context`. */
void find_alternatives(struct forecaster *forecaster, const struct model *model,
                       const struct engine_config *config, int32_t context, int32_t longest_context,
                       struct alternatives *found);

#endif
