/* Times work as the median of CUDA-graph replays, and prints it beside its limit. */
#ifndef WORKER_BENCH_TIMING_H
#define WORKER_BENCH_TIMING_H

#include "worker/bench/bench.h"
#include "worker/bench/meter.h"

enum timing_style {
    COLD,  /* L2 is swept before each replay */
    EAGER, /* the same with no graph: the driver takes minutes over one with thousands of asides */
    REPEATED /* for very short work: 100 calls a graph, warm, and latency is its limit */
};

struct timed_work {
    void (*issue)(struct bench *, void *context);
    void *context;
    enum timing_style style;
    /* The least that must cross from memory. If 0: the weights and caches that the work reads. */
    double least_bytes;
};

/* Measures the GPU's MMA and copy rates, which also brings it up to speed. */
void open_timing(struct bench *bench);

void time_and_report(struct bench *bench, struct timed_work work);

void report(const struct bench *bench, double us, struct workload least);

#endif
