/* Issues a schedule to a device and a transport. */
#ifndef WORKER_RUNNER_EXECUTOR_H
#define WORKER_RUNNER_EXECUTOR_H

#include "worker/runner/profiler.h"
#include "worker/runner/schedule.h"
#include "worker/transport/transport.h"

struct executor {
    struct device *device;
    struct transport *transport;
    bool prefetches; /* During each gather, the next weights are brought into the device's cache. */
    bool is_short_step;        /* Its gathers may take the transport's quicker way. */
    struct profiler *profiler; /* This times every launch, unless it is NULL. */
};

/* Extends and issues a schedule that has been begun, and returns without waiting for the device.
 * All of it lies between the main stream's earlier and later work. A failure leaves the rest
 * unissued. */
struct status execute(const struct executor *executor, struct schedule *schedule);

/* Issues one operation at once, on the current stream. */
struct status execute_op(const struct executor *executor, enum op_kind kind,
                         const union op_args *args);

#endif
