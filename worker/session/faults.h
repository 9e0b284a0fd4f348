/* Faults that a worker inflicts on itself, for `lockstep chaos`. */
#ifndef WORKER_SESSION_FAULTS_H
#define WORKER_SESSION_FAULTS_H

#include "kernels/device/device.h"
#include "worker/session/control.h"

/* This holds one epoch's injected faults. Start it with `control` and `device` alone. */
struct faults {
    struct control *control;
    struct device *device;
    struct fault armed;
    bool is_armed;
    bool flips;                    /* the next gather outside a graph that brings data */
    const struct device_ops *real; /* while allocations fail */
    struct device_ops failing;
};

void faults_arm(struct faults *faults, struct fault fault);

/* The worker has come to a moment of this phase, and may suffer for it. */
void faults_meet(struct faults *faults, enum fault_phase phase);

/* A gather has been issued, in which another rank's shard begins here, in device memory. */
void faults_see_shard(struct faults *faults, void *shard);

void faults_end(struct faults *faults);

#endif
