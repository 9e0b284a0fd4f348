/* Times a look-up in the prefix cache against the number of entries. Every entry is a conversation
 * of its own after one system prompt. Each size looks up as many different conversations, so that
 * the processor's caches treat the sizes alike. */
#include <math.h>
#include <stdio.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "coordinator/cache/prefix_cache.h"

enum { SYSTEM_TOKENS = 2048, TOKENS = 4096, PROMPTS = 100, ROUNDS = 50 };

static void write_conversation(int32_t number, int32_t *tokens) {
    for (int32_t i = 0; i < TOKENS; i++)
        tokens[i] = i < SYSTEM_TOKENS ? i : number + i;
}

static void add_conversations(struct prefix_cache *cache, int32_t count) {
    int32_t tokens[TOKENS], pages[TOKENS / PAGE_TOKENS];
    for (int32_t i = 0; i < TOKENS / PAGE_TOKENS; i++)
        pages[i] = page_allocator_take(cache->pool);
    for (int32_t number = 0; number < count; number++) {
        write_conversation(number, tokens);
        struct prefix prefix = {tokens, pages, TOKENS - BLOCK_TOKENS, TOKENS - 1,
                                .origin = (uint64_t)number};
        INVARIANT(prefix_cache_add(cache, &prefix, true).is_new);
    }
}

/* The best round counts. */
static double lookup_us(int32_t entries) {
    static int32_t prompts[PROMPTS][TOKENS];
    struct page_allocator pool;
    struct prefix_cache cache;
    page_allocator_init(&pool, TOKENS / PAGE_TOKENS);
    prefix_cache_init(&cache, &pool, entries);
    add_conversations(&cache, entries);
    for (int32_t i = 0; i < PROMPTS; i++)
        write_conversation(i * (entries / PROMPTS), prompts[i]);
    double best_us = INFINITY;
    for (int32_t round = 0; round < ROUNDS; round++) {
        int64_t start_us = monotonic_us();
        for (int32_t i = 0; i < PROMPTS; i++)
            INVARIANT(prefix_cache_find(&cache, prompts[i], TOKENS).position == TOKENS - 1);
        best_us = fmin(best_us, (double)(monotonic_us() - start_us) / PROMPTS);
    }
    prefix_cache_destroy(&cache);
    page_allocator_destroy(&pool);
    return best_us;
}

int main(void) {
    for (int32_t entries = 100; entries <= 10000; entries *= 10)
        printf("%5d entries: %.1f us a look-up\n", entries, lookup_us(entries));
    return 0;
}
