#include "coordinator/tuning/split_thresholds.h"

#include <sys/param.h>

static struct split_timing slowest(enum index_split split, const struct ready *timings,
                                   int32_t ranks) {
    struct split_timing worst = {0};
    for (const struct ready *rank = timings; rank < timings + ranks; rank++) {
        const struct split_timing *own = split == INDEX_SPLIT_ROWS ? &rank->rows : &rank->pools;
        worst = (struct split_timing){
            own->near_pools, own->far_pools, MAX(worst.near_us, own->near_us),
            MAX(worst.far_us, own->far_us), MAX(worst.exchange_us, own->exchange_us)};
    }
    return worst;
}

/* The time is taken to be a line in the number of pools. Splitting rows divides all of it;
 * splitting pools divides only the part that grows, since every rank still makes every query. */
int32_t split_threshold(enum index_split split, const struct ready *timings, int32_t ranks,
                        int32_t context) {
    struct split_timing timing = slowest(split, timings, ranks);
    if (ranks == 1 || timing.far_pools <= timing.near_pools)
        return SPLIT_NEVER;
    double pool_us =
        MAX((double)timing.far_us - timing.near_us, 0) / (timing.far_pools - timing.near_pools);
    double divided_us = split == INDEX_SPLIT_ROWS ? timing.near_us : pool_us * timing.near_pools;
    double lacking_us = (double)timing.exchange_us * ranks / (ranks - 1) - divided_us;
    if (lacking_us >= 0 && pool_us == 0)
        return SPLIT_NEVER;
    double position =
        POOL_TOKENS * (timing.near_pools + (lacking_us > 0 ? lacking_us / pool_us : 0));
    return position < context ? (int32_t)position : SPLIT_NEVER;
}
