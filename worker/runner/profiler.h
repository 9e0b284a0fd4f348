/* Times a step's launches by the host's clock, by waiting for the device after each. The launches
 * and their order stay as they are, so no bit changes, but none overlaps another. */
#ifndef WORKER_RUNNER_PROFILER_H
#define WORKER_RUNNER_PROFILER_H

#include "worker/runner/op_list.h"
#include "worker/transport/transport.h"

/* The caller sets the first two, and zeroes the rest. */
struct profiler {
    struct device *device;
    struct transport *transport; /* as transport_open() gave it */
    struct step_profile profile;
    int64_t began_us;
    uint64_t oneshot_gathers; /* The transport had made this many when the launch began. */
};

/* These go around one launch. Each waits until the device's current stream is idle. */
struct status profiler_begin_launch(struct profiler *profiler);
struct status profiler_end_launch(struct profiler *profiler, enum op_kind kind,
                                  const union op_args *args);

#endif
