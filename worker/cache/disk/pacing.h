/* How much of the stepping thread's time the disk tier gets. */
#ifndef WORKER_CACHE_DISK_PACING_H
#define WORKER_CACHE_DISK_PACING_H

#include "worker/cache/disk/tier.h"

/* The struct starts zeroed. */
struct disk_pacing {
    int64_t credit_us; /* Writes have earned this much, or overdrawn it. */
    int64_t stepped_us;
};

/* Gives the tier its share of a step that has just taken `step_us`. */
void pace_after_step(struct disk_pacing *pacing, struct disk_tier *tier, int64_t step_us);

/* Gives the tier a moment while no plan is waiting. Returns whether it could go straight on. */
bool pace_while_idle(const struct disk_pacing *pacing, struct disk_tier *tier);

/* Lets the tier work, and waits for the disk, until it is done or `within_us` have passed. */
void finish_disk_work(struct disk_tier *tier, int64_t within_us);

#endif
