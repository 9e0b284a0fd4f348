/* A distribution of durations. The struct starts zeroed. */
#ifndef COORDINATOR_ENGINE_HISTOGRAM_H
#define COORDINATOR_ENGINE_HISTOGRAM_H

#include <stdint.h>

enum { HISTOGRAM_BOUNDS = 16 };

static const double HISTOGRAM_SECONDS[HISTOGRAM_BOUNDS] = {
    0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 25, 60, 150, 300, 900};

struct histogram {
    uint64_t within[HISTOGRAM_BOUNDS]; /* durations up to each bound */
    uint64_t count;
    double sum_s;
};

static inline void histogram_add(struct histogram *histogram, double seconds) {
    for (int32_t i = 0; i < HISTOGRAM_BOUNDS; i++)
        histogram->within[i] += seconds <= HISTOGRAM_SECONDS[i];
    histogram->count++;
    histogram->sum_s += seconds;
}

#endif
