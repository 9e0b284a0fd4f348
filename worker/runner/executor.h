/* Issues a schedule to a device and a transport. */
#ifndef WORKER_RUNNER_EXECUTOR_H
#define WORKER_RUNNER_EXECUTOR_H

#include "worker/runner/schedule.h"
#include "worker/transport/transport.h"

struct executor {
    struct device *device;
    struct transport *transport;
    bool prefetches; /* During each gather, the next weights are brought into the device's cache. */
};

/* Returns without waiting for the device. A failure leaves the rest of the schedule unissued. */
struct status execute(const struct executor *executor, const struct op_list *list,
                      const struct schedule *schedule);

/* Issues one operation at once, on the current stream. */
struct status execute_op(const struct executor *executor, enum op_kind kind,
                         const union op_args *args);

#endif
