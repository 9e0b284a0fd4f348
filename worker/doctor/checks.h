/* The checks that a worker makes for `lockstep doctor`. docs/doctor.md lists their findings. */
#ifndef WORKER_DOCTOR_CHECKS_H
#define WORKER_DOCTOR_CHECKS_H

#include "proto/finding.h"
#include "worker/transport/nccl/nccl_settings.h"
#include "worker/transport/transport.h"
#include "worker/weights/checkpoint/checkpoint.h"

/* Whether the group's GPUs need RDMA between them. */
static inline bool expects_rdma(const struct device *device, const struct assignment *assignment) {
    return device->kind == DEVICE_CUDA && assignment->remote && assignment->ranks > 1 &&
           !assignment->shares_device;
}

/* The GPU, its driver and NCCL. `no_gpu` is why a GPU that was wanted is not in use, if so. */
void check_software(const struct reporter *reporter, const char *root, const struct device *device,
                    const struct status *no_gpu, int32_t ranks);

/* Each RDMA port. Unless RDMA is `needed`, nothing is worse than a warning. */
void check_ports(const struct reporter *reporter, const struct fabric *fabric, bool needed);

/* What NCCL needs to use the ports, and the settings that it will get. */
void check_nccl_site(const struct reporter *reporter, const struct nccl_site *site);

/* Gives each file's size and a hash, of its beginning or of it all. Fails only if it is stopped. */
struct status check_files(const struct reporter *reporter, const struct checkpoint *checkpoint,
                          bool whole);

/* Runs the kernels' test cases on the device. Fails if it is stopped, or the device breaks. */
struct status check_kernels(const struct reporter *reporter, struct device *device, bool thorough);

/* Every rank calls it, once connected. `*buffer` is device memory, to be released once the
 * transport is closed. */
struct status check_gathers(const struct reporter *reporter, struct transport *transport,
                            struct device *device, bool over_rdma, void **buffer);

#endif
