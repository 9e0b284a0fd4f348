/* Checks the data of the ring and of the direct gather at several sizes, and times one against the
 * other. The ranks exchange their times and go by the slowest, so they all choose alike. */
#ifndef WORKER_TRANSPORT_NCCL_GATHER_RACE_H
#define WORKER_TRANSPORT_NCCL_GATHER_RACE_H

#include "worker/transport/gather_trial.h"

/* A shard of 2 KiB, then 16 times as much each. */
enum { RACED_SIZES = 4, RACE_BUFFER_BYTES = MAX_RANKS * (2048 << 4 * (RACED_SIZES - 1)) };

struct gather_choices {
    enum gather_method by_size[RACED_SIZES];
};

/* Every rank calls it. `gathers` has GATHER_RING and GATHER_DIRECT. Rank 0 logs the outcome. */
struct status race_gathers(struct gather_trial trial, collective_function *const *gathers,
                           struct gather_choices *choices);

/* That of the nearest size. */
enum gather_method chosen_gather(const struct gather_choices *choices, size_t shard_bytes);

#endif
