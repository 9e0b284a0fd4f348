/* Derives when each operation of a list runs, from what the operations read and write.
 *
 * - Microbatches. Operations that work by rows form stages, and a stage takes each microbatch
 *   through all its operations in turn. A collective ends its stage and goes to the side stream,
 * where it travels while the later microbatches are computed. Whatever touches its memory waits for
 * it.
 * - Early launches. A kernel starts while those ahead of it still run, unless one of them writes
 *   what it reads early. A GEMM that is independent of them does not wait at all. */
#ifndef WORKER_RUNNER_SCHEDULE_H
#define WORKER_RUNNER_SCHEDULE_H

#include "worker/runner/op_list.h"

enum { NO_EVENT = -1 };

/* One microbatch of one operation. */
struct launch {
    const struct op *op;
    int32_t microbatch;
    struct launch_order order;
    int32_t awaits;  /* The main stream first waits for this event of the side stream. */
    int32_t signals; /* It runs on the side stream, and then records this event. */
};

/* Start it zeroed, and free `launches`. */
struct schedule {
    struct launch *launches;
    int32_t count;
};

/* Schedules the placed list's operations from number `first_op` on. */
void schedule_derive(struct schedule *schedule, const struct op_list *list, int32_t first_op);

#endif
