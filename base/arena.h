/* An arena hands out consecutive pieces of one allocation. Code that lays memory out runs twice:
 * first with no memory, which measures it, then for real. */
#ifndef BASE_ARENA_H
#define BASE_ARENA_H

#include <stddef.h>

enum { ARENA_ALIGNMENT = 256 };

struct arena {
    char *base; /* The base is NULL while the arena measures. */
    size_t used;
};

static inline void *arena_take(struct arena *arena, size_t count, size_t item_bytes) {
    size_t offset = arena->used;
    arena->used += (count * item_bytes + ARENA_ALIGNMENT - 1) / ARENA_ALIGNMENT * ARENA_ALIGNMENT;
    return arena->base ? arena->base + offset : NULL;
}

#endif
