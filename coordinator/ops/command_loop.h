/* A command that does one thing at a time runs its event loop only while it waits. */
#ifndef COORDINATOR_OPS_COMMAND_LOOP_H
#define COORDINATOR_OPS_COMMAND_LOOP_H

#include <event2/event.h>

#include "base/status.h"

/* The loop's owner sets `*signal` and breaks the loop when a signal comes. */
struct command_loop {
    struct event_base *base;
    const int *signal;
};

/* A completion is the end of some work that callbacks carry on. It starts with only its loop. */
struct completion {
    struct command_loop loop;
    bool is_done;
    struct status outcome;
};

/* Only the first call's outcome counts. */
static inline void complete(struct completion *completion, struct status outcome) {
    if (!completion->is_done)
        completion->outcome = outcome;
    completion->is_done = true;
    event_base_loopbreak(completion->loop.base);
}

/* Runs the loop until the work is complete, and returns its outcome. A signal is a failure. */
static inline struct status await_completion(const struct completion *completion) {
    struct command_loop loop = completion->loop;
    while (!completion->is_done && *loop.signal == 0)
        event_base_dispatch(loop.base);
    return *loop.signal == 0 ? completion->outcome : status_error(STATUS_ABORTED, "interrupted");
}

#endif
