/* A cache in bf16 that holds one conversation of noise, with the label of its recovery point. */
#ifndef WORKER_CACHE_DISK_TESTING_SAMPLE_CACHE_H
#define WORKER_CACHE_DISK_TESTING_SAMPLE_CACHE_H

#include "worker/cache/layout.h"

struct sample_cache {
    struct cache cache;
    struct point_label label;
};

/* Every fourth layer has pages, as in the real model, and so has the MTP layer. */
struct status sample_cache_open(struct sample_cache *sample, struct device *device, int32_t layers,
                                int32_t heads, int32_t tokens);
void sample_cache_close(struct sample_cache *sample, struct device *device);

#endif
