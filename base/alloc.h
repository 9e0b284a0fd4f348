/* This host memory is for bookkeeping, whose size the caller has already bounded. Running out
 * aborts; weights, caches and scratch are planned instead, and fail with a status. */
#ifndef BASE_ALLOC_H
#define BASE_ALLOC_H

#include <stdlib.h>
#include <string.h>

#include "base/status.h"

/* Returns `count` zeroed items. The result is never NULL, even for none. */
static inline void *allocate(size_t count, size_t item_bytes) {
    void *memory = calloc(count ? count : 1, item_bytes);
    INVARIANT(memory != NULL);
    return memory;
}

static inline void *duplicate(const void *items, size_t count, size_t item_bytes) {
    void *copy = allocate(count, item_bytes);
    if (count > 0)
        memcpy(copy, items, count * item_bytes);
    return copy;
}

static inline void *reallocate(void *memory, size_t count, size_t item_bytes) {
    memory = reallocarray(memory, count ? count : 1, item_bytes);
    INVARIANT(memory != NULL);
    return memory;
}

#endif
