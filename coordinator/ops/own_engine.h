/* This is the engine of a command that has nothing to do until its group is ready. */
#ifndef COORDINATOR_OPS_OWN_ENGINE_H
#define COORDINATOR_OPS_OWN_ENGINE_H

#include "coordinator/engine/engine.h"
#include "coordinator/ops/command_loop.h"

/* It starts zeroed, and must not move while it is open. */
struct own_engine {
    struct engine *engine; /* This is NULL until it has been opened. */
    struct completion start;
};

/* Waits until the group is ready. The caller closes the engine whatever the outcome. */
struct status own_engine_start(struct own_engine *own, struct command_loop loop,
                               const struct model *model, const struct engine_config *config);
void own_engine_close(struct own_engine *own);

#endif
