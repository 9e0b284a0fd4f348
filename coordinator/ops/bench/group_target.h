/* The command's own group, which an engine runs as it would for `lockstep serve`. */
#ifndef COORDINATOR_OPS_BENCH_GROUP_TARGET_H
#define COORDINATOR_OPS_BENCH_GROUP_TARGET_H

#include "coordinator/engine/engine.h"
#include "coordinator/ops/bench/target.h"

/* Waits until the group is ready. Close the target whatever the outcome. */
struct status group_target_open(struct bench_loop loop, const struct model *model,
                                const struct engine_config *config, struct bench_target **target);

#endif
