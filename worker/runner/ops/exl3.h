/* EXL3 experts in wide tiles are faster when their inputs are rotated ahead of the GEMM. These
 * functions decide where that is done. No choice changes a bit of the result. */
#ifndef WORKER_RUNNER_OPS_EXL3_H
#define WORKER_RUNNER_OPS_EXL3_H

#include "worker/runner/ops/ops.h"

/* Replaces x by its rotated rows and returns true, if one rotation serves all the experts. */
bool rotate_for_experts(struct pass *pass, const struct matrix *gate_up, struct routing routing,
                        struct tensor *x);

/* Says whether experts_up() leaves each pick rotated for experts_down(). All ranks say the same. */
bool hidden_is_rotated(const struct mlp_weights *experts, struct routing routing);

#endif
