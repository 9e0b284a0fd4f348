/* The store is the part of the cache that is whole on every rank: pages and recovery points. It
 * depends on neither the rank nor the number of ranks, so it outlives an epoch. */
#ifndef WORKER_CACHE_STORE_H
#define WORKER_CACHE_STORE_H

#include "kernels/device/device.h"

enum { MAX_PAGED_ARRAYS = 2 * (MAX_LAYERS + 1) };

/* This says where a saved state stands in its sequence. Its size suits a gather. */
struct state_marks {
    _Alignas(16) int32_t length;
    int32_t state_position;
};

struct store_layout {
    size_t point_bytes, array_count;
    size_t page_bytes[MAX_PAGED_ARRAYS];
};

/* Start it zeroed. */
struct store {
    int32_t pages, points;
    /* If the layout came first, static analysis would take a copy into it to undo the zeroing of
     * the whole store. */
    struct store_layout layout;
    bool is_kept; /* It needs nothing sent, and must not take what may be damaged on the way. */
    /* Each array of pages is an allocation of its own, so that the pool can change its size without
     * being held twice. */
    void *arrays[MAX_PAGED_ARRAYS];
    int32_t (*tokens)[PAGE_TOKENS]; /* Each page's tokens are kept on the host. */
    void *point_memory;
    struct state_marks marks[MAX_POINTS];
};

/* Keeps the contents if only the number of pages changes, or nothing does. After a failure the
 * store is empty. */
struct status store_fit(struct store *store, struct device *device,
                        const struct store_layout *layout, int32_t pages, int32_t points);
void store_free(struct store *store, struct device *device);

size_t store_bytes(const struct store *store);

/* Copies the tokens at once, and the rest in order with the device's operations. */
void store_copy_page(struct store *store, struct device *device, int32_t from, int32_t to);

#endif
