/* The least that an operation must compute and move. */
#ifndef WORKER_BENCH_WORKLOAD_H
#define WORKER_BENCH_WORKLOAD_H

#include "kernels/device/device.h"

struct workload {
    char kind[48];
    double flops;         /* on tensor cores */
    double held_bytes;    /* of weights and caches, each read once */
    double passing_bytes; /* of the step's own values, each read or written once */
    double link_bytes;    /* received from other ranks */
};

static inline void add_workload(struct workload *sum, const struct workload *part) {
    sum->flops += part->flops;
    sum->held_bytes += part->held_bytes;
    sum->passing_bytes += part->passing_bytes;
    sum->link_bytes += part->link_bytes;
}

// clang-format off
#define METERED_OPERATIONS(X) \
    X(assemble) X(attention) X(combine) X(delta) X(digest) X(exl3_rotate) X(mhc) X(kv_append) X(gemm) X(lookup) X(merge) \
    X(norm) X(quantise) X(route) X(sample) X(scores) X(select) X(sort) \
    X(full_attention) X(gelu_norm) X(patches) X(rotary) X(swiglu)
// clang-format on

/* These may download from the device. */
#define DECLARE_WORKLOAD(name)                                                                     \
    struct workload name##_workload(struct device *gpu, const struct name##_args *args);
METERED_OPERATIONS(DECLARE_WORKLOAD)

#endif
