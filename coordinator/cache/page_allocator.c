#include "coordinator/cache/page_allocator.h"

#include "base/alloc.h"

/* A fresh pool hands out 1, 0, 3, 2 and so on: a worker that took a sequence's pages to be
 * consecutive fails at once, not after hours of use. Low pages still go first, so that memory which
 * is never needed is never touched. */
void page_allocator_init(struct page_allocator *pool, int32_t pages) {
    *pool = (struct page_allocator){
        .stack = allocate((size_t)pages, sizeof *pool->stack), .total = pages, .free = pages};
    pool->holds = allocate((size_t)pages, sizeof *pool->holds);
    for (int32_t turn = 0; turn < pages; turn++)
        pool->stack[pages - 1 - turn] = (turn ^ 1) < pages ? turn ^ 1 : turn;
}

void page_allocator_destroy(struct page_allocator *pool) {
    free(pool->stack);
    free(pool->holds);
}

int32_t page_allocator_take(struct page_allocator *pool) {
    INVARIANT(pool->free > 0);
    int32_t page = pool->stack[--pool->free];
    pool->holds[page][BY_SEQUENCE] = 1;
    pool->used++;
    return page;
}

static bool is_held(const struct page_allocator *pool, int32_t page) {
    return pool->holds[page][BY_SEQUENCE] + pool->holds[page][BY_CACHE] > 0;
}

static void unstack_held(struct page_allocator *pool) {
    int32_t stacked = pool->free;
    pool->free = 0;
    for (int32_t turn = 0; turn < stacked; turn++)
        if (!is_held(pool, pool->stack[turn]))
            pool->stack[pool->free++] = pool->stack[turn];
}

void page_allocator_claim(struct page_allocator *pool, const int32_t *pages, int32_t count) {
    for (const int32_t *page = pages; page < pages + count; page++)
        pool->used += pool->holds[*page][BY_SEQUENCE]++ == 0;
    unstack_held(pool);
}

void page_allocator_hold(struct page_allocator *pool, enum holder holder, const int32_t *pages,
                         int32_t count) {
    for (const int32_t *page = pages; page < pages + count; page++) {
        INVARIANT(is_held(pool, *page));
        if (pool->holds[*page][holder]++ == 0 && holder == BY_SEQUENCE)
            pool->used++;
    }
}

void page_allocator_release(struct page_allocator *pool, enum holder holder, const int32_t *pages,
                            int32_t count) {
    for (const int32_t *page = pages; page < pages + count; page++) {
        INVARIANT(pool->holds[*page][holder] > 0);
        if (--pool->holds[*page][holder] == 0 && holder == BY_SEQUENCE)
            pool->used--;
        if (!is_held(pool, *page))
            pool->stack[pool->free++] = *page;
    }
}

int32_t *page_allocator_resize(struct page_allocator *pool, int32_t pages) {
    struct page_allocator old = *pool;
    int32_t *places = allocate((size_t)old.total, sizeof *places);
    page_allocator_init(pool, pages);
    pool->used = old.used;
    for (int32_t page = 0, spare = 0; page < old.total; page++) {
        places[page] = page;
        if (!is_held(&old, page))
            continue;
        if (page >= pages) {
            while (is_held(pool, spare))
                INVARIANT(++spare < pages);
            places[page] = spare;
        }
        memcpy(pool->holds[places[page]], old.holds[page], sizeof *old.holds);
    }
    unstack_held(pool);
    page_allocator_destroy(&old);
    return places;
}
