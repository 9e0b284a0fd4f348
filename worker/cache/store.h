/* The part of the cache that is whole on every rank: pages, and recovery points. It outlives an
 * epoch, and does not depend on the rank or the number of ranks. */
#ifndef WORKER_CACHE_STORE_H
#define WORKER_CACHE_STORE_H

#include "kernels/device/device.h"

/* Where a saved state stands. Its size suits a gather. */
struct state_marks {
    _Alignas(16) int32_t length;
    int32_t state_position;
};

enum { PAGE_LATENTS = PAGE_TOKENS * LATENT_DIM, PAGE_KEYS = PAGE_POOLS * INDEX_DIM };

/* One array of pages. Each is an allocation of its own, so that the pool can change its size
 * without being held twice. */
struct paged_array {
    void *memory;
    size_t page_bytes;
};

struct store_size {
    int32_t pages, points;
    int32_t layers; /* that have pages */
    size_t point_bytes;
};

/* Starts zeroed. */
struct store {
    struct store_size size;
    bool is_kept; /* it needs nothing sent, and must not take what may be damaged on the way */
    struct paged_array arrays[2 * (MAX_LAYERS + 1)]; /* each layer's latents, then its pools */
    int32_t (*tokens)[PAGE_TOKENS];                  /* on the host: each page's */
    void *points;
    struct state_marks marks[MAX_POINTS];
};

/* Keeps the contents if only the number of pages changes, or nothing does. After a failure the
 * store is empty. */
struct status store_fit(struct store *store, struct device *device, struct store_size size);
void store_free(struct store *store, struct device *device);

size_t store_bytes(const struct store *store);

/* The tokens at once, and the rest in order with the device's operations. */
void store_copy_page(struct store *store, struct device *device, int32_t from, int32_t to);

#endif
