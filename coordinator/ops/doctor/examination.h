/* The course of `lockstep doctor`: each worker examines its node, and then those that can try some
 * gathers together. It goes on with whichever workers there are. */
#ifndef COORDINATOR_OPS_DOCTOR_EXAMINATION_H
#define COORDINATOR_OPS_DOCTOR_EXAMINATION_H

#include "coordinator/group/group.h"
#include "coordinator/ops/doctor/diagnosis.h"

struct examination_config {
    bool hashes_files;
    int32_t kernels; /* enum kernel_checks */
    double wait_s;   /* for the workers to come */
};

/* The call blocks, and fails only if it cannot listen for workers or start them. */
struct status examine_group(const struct group_config *config,
                            const struct examination_config *wanted, struct diagnosis *diagnosis);

#endif
