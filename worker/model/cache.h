/* What sequences keep between steps. A slot holds one sequence's recurrent state and rings, for
 * this rank's heads and all layers. Pages hold latents and pool keys, whole on every rank; each
 * layer's lie together, so that scoring a long sequence reads one region. */
#ifndef WORKER_MODEL_CACHE_H
#define WORKER_MODEL_CACHE_H

#include "kernels/device.h"
#include "worker/model/share.h"

struct layer_cache {
    void *slots;           /* this layer's part of slot 0 */
    void *latents, *pools; /* DSA layers alone */
};

struct cache {
    struct layer_cache layers[MAX_LAYERS + 1]; /* the MTP layer's follows the trunk's */
    int32_t layer_count;
    size_t slot_bytes;
    char *slots, *snapshots;
};

size_t cache_slot_bytes(const struct share *share, const struct device *device);
size_t cache_page_bytes(const struct share *share, const struct device *device);

/* `memory` holds the assignment's slots, `snapshots` more, and `pages` pages. */
void cache_lay_out(struct cache *cache, const struct share *share, const struct device *device,
                   void *memory, int32_t snapshots, int32_t pages);

/* In order with the device's operations. The copy has been checked. */
void cache_copy(const struct cache *cache, struct device *device, struct cache_copy copy);

#endif
