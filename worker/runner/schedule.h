/* Derives when each operation of a list runs, from what the operations read and write.
 *
 * - A list with microbatches runs on several streams: one for each microbatch, and one for the
 *   collectives. So one microbatch travels while others are computed, and one's kernel fills the
 *   multiprocessors that another's leaves idle. A launch waits for those on other streams that
 *   touch its memory. Launches are issued in stages, which take each microbatch in turn as far as
 *   the next collective.
 * - Any other list runs on one stream. A kernel starts while those ahead of it still run, unless
 * one of them writes what it reads early. A GEMM that is independent of them does not wait at all.
 */
#ifndef WORKER_RUNNER_SCHEDULE_H
#define WORKER_RUNNER_SCHEDULE_H

#include "worker/runner/op_list.h"

enum { NO_LAUNCH = -1 };

/* One microbatch of one operation. Launches are named by their index in the schedule. */
struct launch {
    const struct op *op;
    int32_t microbatch, stream;
    struct launch_order order;
    int32_t previous, place;        /* the launch before it on its stream, and how many are */
    int32_t awaits[DEVICE_STREAMS]; /* It waits for this launch of each stream, or NO_LAUNCH. */
    int32_t after[DEVICE_STREAMS];  /* Each stream's launches up to this one end before it does. */
};

/* Start it zeroed, and free `launches`. */
struct schedule {
    struct launch *launches;
    int32_t count;
    bool is_concurrent; /* It uses several streams. */
    const struct op_list *list;
    const struct op *next_op;
    int32_t last[DEVICE_STREAMS];
    int32_t first_running; /* On one stream, launches from this one on may be running. */
};

/* Begins to schedule a placed list's operations from number `first_op` on. */
void schedule_begin(struct schedule *self, const struct op_list *list, int32_t first_op);

/* Adds the next stage's launches, so that they can run while later ones are worked out. Gives false
 * if no operation was left. */
bool schedule_extend(struct schedule *self);

#endif
