/* Who holds each cache page. Sequences and prefix cache entries share pages; a page that nothing
 * holds is free. */
#ifndef COORDINATOR_CACHE_PAGE_ALLOCATOR_H
#define COORDINATOR_CACHE_PAGE_ALLOCATOR_H

#include <stdbool.h>
#include <stdint.h>

#include "proto/model/limits.h"

enum holder { BY_SEQUENCE, BY_CACHE, HOLDERS };

struct page_allocator {
    int32_t *stack;
    int32_t (*holds)[HOLDERS];
    int32_t total, free;
    int32_t used; /* by sequences; the others are free, or can be freed by eviction */
};

static inline int32_t pages_for(int32_t tokens) {
    return (tokens + PAGE_TOKENS - 1) / PAGE_TOKENS;
}

void page_allocator_init(struct page_allocator *pool, int32_t pages);
void page_allocator_destroy(struct page_allocator *pool);

/* The held pages must fit. Gives each old page's new number, which for a free one is its own. The
 * caller frees the array. */
int32_t *page_allocator_resize(struct page_allocator *pool, int32_t pages);

/* A free page, now held by one sequence. */
int32_t page_allocator_take(struct page_allocator *pool);

/* Of pages that are not free. */
void page_allocator_hold(struct page_allocator *pool, enum holder holder, const int32_t *pages,
                         int32_t count);
void page_allocator_release(struct page_allocator *pool, enum holder holder, const int32_t *pages,
                            int32_t count);

#endif
