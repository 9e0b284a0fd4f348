#ifndef WORKER_MODEL_FORWARD_H
#define WORKER_MODEL_FORWARD_H

#include "worker/runner/graphs.h"

/* Issues a whole step to the device: from its tokens to its outputs' tokens and log-probabilities.
 */
struct status forward(struct pass *pass, struct graphs *graphs);

#endif
