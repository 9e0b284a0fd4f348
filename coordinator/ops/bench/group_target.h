/* The command's own group, which an engine runs as it would for `lockstep serve`. */
#ifndef COORDINATOR_OPS_BENCH_GROUP_TARGET_H
#define COORDINATOR_OPS_BENCH_GROUP_TARGET_H

#include "coordinator/ops/bench/target.h"
#include "coordinator/ops/own_engine.h"

/* Waits until the group is ready. Close the target whatever the outcome. */
struct status group_target_open(struct command_loop loop, const struct model *model,
                                const struct engine_config *config, struct bench_target **target);

#endif
