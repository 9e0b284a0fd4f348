/* What sequences keep between steps. A slot holds one sequence's recurrent state and rings, for
 * this rank's heads and all layers. Pages hold latents and pool keys, whole on every rank; each
 * layer's lie together, so that scoring a long sequence reads one region. A recovery point is
 * a slot with every rank's heads. */
#ifndef WORKER_CACHE_LAYOUT_H
#define WORKER_CACHE_LAYOUT_H

#include "worker/cache/store.h"
#include "worker/parallel/sharding.h"

struct layer_cache {
    void *slots;           /* this layer's part of slot 0 */
    size_t point_offset;   /* of this layer's part of a point */
    void *latents, *pools; /* DSA layers alone */
};

struct cache {
    struct layer_cache layers[MAX_LAYERS + 1]; /* the MTP layer's follows the trunk's */
    int32_t layer_count;
    size_t slot_bytes, point_bytes;
    char *slots, *snapshots;
    struct store *store;
};

size_t cache_slot_bytes(const struct sharding *sharding, const struct device *device);
size_t cache_page_bytes(const struct sharding *sharding, const struct device *device);

size_t cache_point_bytes(const struct sharding *sharding, const struct device *device);

/* `states` holds the assignment's slots, and then the snapshots. */
void cache_lay_out(struct cache *cache, const struct sharding *sharding,
                   const struct device *device, void *states, struct store *store);

#endif
