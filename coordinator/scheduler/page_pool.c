#include "coordinator/scheduler/page_pool.h"

#include "proto/alloc.h"

/* A fresh pool hands out 1, 0, 3, 2 and so on: a worker that took a sequence's pages to be
 * consecutive fails at once, not after hours of use. Low pages still go first, so that memory which
 * is never needed is never touched. */
void page_pool_init(struct page_pool *pool, int32_t pages) {
    *pool = (struct page_pool){
        .stack = allocate((size_t)pages, sizeof *pool->stack), .total = pages, .free = pages};
    for (int32_t turn = 0; turn < pages; turn++)
        pool->stack[pages - 1 - turn] = (turn ^ 1) < pages ? turn ^ 1 : turn;
}

void page_pool_destroy(struct page_pool *pool) {
    free(pool->stack);
}

bool page_pool_reserve(struct page_pool *pool, int32_t count) {
    if (count > pool->free - pool->reserved)
        return false;
    pool->reserved += count;
    return true;
}

int32_t page_pool_take(struct page_pool *pool) {
    INVARIANT(pool->reserved > 0);
    pool->reserved--;
    return pool->stack[--pool->free];
}

void page_pool_release(struct page_pool *pool, const int32_t *pages, int32_t count,
                       int32_t unused) {
    INVARIANT(unused <= pool->reserved && count <= pool->total - pool->free);
    pool->reserved -= unused;
    for (int32_t i = 0; i < count; i++)
        pool->stack[pool->free++] = pages[i];
}
