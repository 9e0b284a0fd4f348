/* What the engine's parts share: engine.c runs the group and its steps, and jobs.c the requests. */
#ifndef COORDINATOR_ENGINE_STATE_H
#define COORDINATOR_ENGINE_STATE_H

#include <sys/queue.h>

#include "coordinator/engine/engine.h"
#include "coordinator/tuning/tuning.h"

struct engine {
    const struct model *model;
    struct engine_config config;
    struct engine_listener listener;
    struct group *group;
    struct tuning tuning;
    struct scheduler *scheduler; /* from when the group is first ready */
    struct event *next_step;
    LIST_HEAD(, open_sequence) jobs;
    struct engine_counters counters;
    struct recovery recoveries[REMEMBERED_RECOVERIES];
    uint64_t jobs_admitted;
    int32_t context;
    int64_t step_began_ms;
    bool stopping;
};

static inline void step_soon(struct engine *engine) {
    event_active(engine->next_step, EV_TIMEOUT, 0);
}

/* Ends every open request with the reason why the engine is not ready. */
void abort_jobs(struct engine *engine);

/* Before the scheduler resumes: holds every open request to the context as it is now. */
void fit_jobs(struct engine *engine);

#endif
