/* Hands out consecutive pieces of one allocation. Code that lays memory out runs twice: first with
 * no memory, which measures it, then for real. */
#ifndef WORKER_MODEL_ARENA_H
#define WORKER_MODEL_ARENA_H

#include "kernels/numeric.h"

enum { ARENA_ALIGNMENT = 256 };

struct arena {
    char *base; /* NULL while measuring */
    size_t used;
};

static inline void *arena_take(struct arena *arena, size_t count, size_t item_bytes) {
    size_t offset = arena->used;
    arena->used += round_up(count * item_bytes, ARENA_ALIGNMENT);
    return arena->base ? arena->base + offset : NULL;
}

#endif
