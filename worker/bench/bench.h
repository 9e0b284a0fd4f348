/* What the cases of lockstep-bench share. A failure ends the program, with its cause. */
#ifndef WORKER_BENCH_BENCH_H
#define WORKER_BENCH_BENCH_H

#include "proto/precision.h"
#include "worker/bench/fixtures.h"

enum { MAX_CASE_ALLOCATIONS = 32 };

struct bench_settings {
    bool json, profile, once, no_prefetch, sliced_attention;
    const char *coordinator, *model;
    int32_t distinct_layers, overlap_from, sequence_parallel_from;
    struct precision precision;
    double link_latency_us, link_gbps; /* of the simulated link; 0 for none */
};

struct bench {
    struct bench_settings settings;
    struct device gpu;
    double peak_flops_per_us, peak_bytes_per_us;
    void *sweep_memory;
    void *allocations[MAX_CASE_ALLOCATIONS];
    int32_t allocation_count;
    const char *name; /* of the running case */
};

struct bench_case {
    const char *name; /* NULL ends a list */
    void (*run)(struct bench *);
    const char *work;
};

extern const struct bench_case MODEL_CASES[], INDEX_CASES[], KERNEL_CASES[], VISION_CASES[];

void must(struct status status);

/* Device memory that lasts until the case ends: zeros, a copy of the host's, or normal deviates. */
void *case_memory(struct bench *bench, size_t bytes);
void *case_copy(struct bench *bench, const void *from, size_t bytes);
void *case_noise(struct bench *bench, enum noise type, size_t count);
void end_case(struct bench *bench);

/* Runs an operation as a dependent launch. All but a GEMM may release the next one early. */
#define CALL(bench, operation, arguments)                                                          \
    ((bench)->gpu.launch_order =                                                                   \
         (struct launch_order){START_EARLY, .releases_early = strcmp(#operation, "gemm") != 0},    \
     (bench)->gpu.ops->operation(&(bench)->gpu, arguments))

#endif
