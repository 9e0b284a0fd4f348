/* Does what an ASSIGN asks: serving, or a task of `lockstep plan` or `lockstep doctor`. */
#ifndef WORKER_SESSION_TASKS_H
#define WORKER_SESSION_TASKS_H

#include "worker/session/epoch.h"
#include "worker/weights/checkpoint/checkpoint.h"

/* What the worker knows of its node. */
struct node {
    uint64_t build_fingerprint;
    const struct checkpoint *checkpoint;
    struct status no_gpu; /* why `--device auto` came to the CPU, if it did */
};

/* Fails if a common kernel case of this build disagreed on this type of device at an earlier start.
 */
struct status recall_kernel_refusal(const struct worker *worker, const struct node *node);

/* Returns why the epoch ended, as serve_epoch() does. Only serving changes what the worker holds.
 */
struct status take_assignment(struct worker *worker, const struct node *node,
                              const struct message *assign);

#endif
