/* The transport of a rank whose group is not there: the others' shards are copies of its own. */
#ifndef WORKER_BENCH_ABSENT_RANKS_H
#define WORKER_BENCH_ABSENT_RANKS_H

#include "worker/bench/bench.h"
#include "worker/transport/transport.h"

struct absent_ranks {
    struct transport transport;
    const struct bench_settings *settings;
    struct device *gpu;
};

/* Gives rank 0 a transport that owns nothing, over the simulated link if the settings give one. */
struct absent_ranks absent_ranks(const struct bench_settings *settings, struct device *gpu,
                                 int32_t ranks);

#endif
