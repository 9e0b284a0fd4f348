/* The allocator counts who holds each page of the KV cache. Sequences and prefix cache entries
 * share pages; a page that nothing holds is free. */
#ifndef COORDINATOR_CACHE_PAGE_ALLOCATOR_H
#define COORDINATOR_CACHE_PAGE_ALLOCATOR_H

#include <stdbool.h>
#include <stdint.h>

#include "proto/model/limits.h"

enum holder { BY_SEQUENCE, BY_CACHE, HOLDERS };

struct page_allocator {
    int32_t *stack; /* of the free pages */
    int32_t (*holds)[HOLDERS];
    int32_t total, free;
    int32_t used; /* pages that sequences hold; the others are free, or can be freed by eviction */
};

static inline int32_t pages_for(int32_t tokens) {
    return (tokens + PAGE_TOKENS - 1) / PAGE_TOKENS;
}

void page_allocator_init(struct page_allocator *pool, int32_t pages);
void page_allocator_destroy(struct page_allocator *pool);

/* Resizes the pool, in which the held pages must fit. Returns each old page's new number, which for
 * a free one is its own. The caller frees the array. */
int32_t *page_allocator_resize(struct page_allocator *pool, int32_t pages);

/* Returns a free page, which one sequence now holds. */
int32_t page_allocator_take(struct page_allocator *pool);

/* Gives one sequence a hold on these pages, whether or not they are free. */
void page_allocator_claim(struct page_allocator *pool, const int32_t *pages, int32_t count);

/* These add and remove a hold on pages that are not free. */
void page_allocator_hold(struct page_allocator *pool, enum holder holder, const int32_t *pages,
                         int32_t count);
void page_allocator_release(struct page_allocator *pool, enum holder holder, const int32_t *pages,
                            int32_t count);

#endif
