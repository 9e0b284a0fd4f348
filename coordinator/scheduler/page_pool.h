/* The cache pages that no sequence holds. A sequence reserves all that it may need when it starts,
 * and takes them one at a time as it grows. */
#ifndef COORDINATOR_SCHEDULER_PAGE_POOL_H
#define COORDINATOR_SCHEDULER_PAGE_POOL_H

#include <stdbool.h>
#include <stdint.h>

#include "proto/limits.h"

struct page_pool {
    int32_t *stack;
    int32_t total, free;
    int32_t reserved; /* of the free ones */
};

static inline int32_t pages_for(int32_t tokens) {
    return (tokens + PAGE_TOKENS - 1) / PAGE_TOKENS;
}

void page_pool_init(struct page_pool *pool, int32_t pages);
void page_pool_destroy(struct page_pool *pool);

/* Reserves all `count` pages or none. */
bool page_pool_reserve(struct page_pool *pool, int32_t count);

/* Uses up one reservation. */
int32_t page_pool_take(struct page_pool *pool);

/* Takes back a sequence's `count` pages and the `unused` rest of its reservation. */
void page_pool_release(struct page_pool *pool, const int32_t *pages, int32_t count, int32_t unused);

#endif
