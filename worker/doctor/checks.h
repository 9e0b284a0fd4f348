/* A worker makes these checks for `lockstep doctor`, and some of them before it serves.
 * docs/doctor.md lists their findings. */
#ifndef WORKER_DOCTOR_CHECKS_H
#define WORKER_DOCTOR_CHECKS_H

#include "base/host/free_memory.h"
#include "proto/finding.h"
#include "worker/doctor/kernel_verdict.h"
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

/* This part of check_software() also looks for an NCCL that was built in a home folder. */
void check_nccl(const struct reporter *reporter, const char *root,
                const struct nccl_library *library, int32_t ranks);

void read_driver_release(const char *root, char release[NAME_BYTES]);

/* Call this only where the worker's memory is the host's. */
void check_driver_pools(const struct reporter *reporter, const struct memory_state *memory);

void check_kexec_handover(const struct reporter *reporter, const struct memory_state *memory,
                          bool needs_rdma);

/* Each RDMA port. Unless RDMA is `needed`, nothing is worse than a warning. */
void check_ports(const struct reporter *reporter, const struct fabric *fabric, bool needed);

/* What NCCL needs to use the ports, and the settings that it will get. */
void check_nccl_site(const struct reporter *reporter, const struct nccl_site *site);

/* This part of check_nccl_site() finds what keeps NCCL from choosing between two cables. */
void check_routing(const struct reporter *reporter, const struct nccl_site *site);

/* Gives each file's size and a hash, of its beginning or of it all. Fails only if it is stopped. */
struct status check_files(const struct reporter *reporter, const struct checkpoint *checkpoint,
                          bool whole);

struct case_choice {
    bool is_thorough;
    bool needs_scaled_cases; /* Without this, one of those that disagrees is only a warning. */
};

/* Runs the kernels' test cases on the device. Fails if it is stopped, or the device breaks. */
struct status check_kernels(const struct reporter *reporter, struct device *device,
                            struct case_choice choice);

/* Succeeds if the quick cases have passed for this key: in an earlier start, or else now. It stops
 * at the first case that disagrees, and names it. The reporter only hears of progress. */
struct status require_sound_kernels(const struct reporter *reporter, struct device *device,
                                    const struct verdict_key *key);

/* Fails with a remembered disagreement, for which a start would be refused. It runs no case. */
struct status check_kernel_verdict(const struct verdict_key *key);

/* Every rank calls it, once connected. `*buffer` is device memory, to be released once the
 * transport is closed. */
struct status check_gathers(const struct reporter *reporter, struct transport *transport,
                            struct device *device, bool over_rdma, void **buffer);

#endif
