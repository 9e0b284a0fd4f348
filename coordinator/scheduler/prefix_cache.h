/* What is remembered of earlier sequences. An entry is a snapshot of a slot, and the pages of its
 * rows. A slot's rings hold the rows since its stored state, so a sequence can resume anywhere
 * from `state_position` to `length`.
 *
 * The MTP layer's row p has read token p + 1. So an entry knows one token more than it has rows,
 * and resuming at p takes p + 1 tokens in common. */
#ifndef COORDINATOR_SCHEDULER_PREFIX_CACHE_H
#define COORDINATOR_SCHEDULER_PREFIX_CACHE_H

#include "coordinator/scheduler/page_pool.h"

enum { NO_SNAPSHOT = -1 };

struct prefix {
    int32_t *tokens; /* length + 1 */
    int32_t *pages;  /* pages_for(length) */
    int32_t state_position, length;
    uint64_t origin; /* the sequence that left it */
    bool shared;     /* prompts branch here, so a longer one does not make it obsolete */
};

struct cache_entry {
    struct prefix prefix; /* with no tokens, the snapshot is free */
    uint64_t used_at;
    bool superseded; /* its conversation has moved on, so it is evicted first */
};

struct prefix_cache {
    struct page_pool *pool;
    struct cache_entry *entries; /* by snapshot */
    int32_t capacity, count;
    uint64_t clock;
};

struct cache_match {
    int32_t snapshot; /* or NO_SNAPSHOT */
    int32_t position; /* to resume at: less than the number of tokens */
    int32_t common;   /* the most tokens shared with any entry */
};

int32_t common_prefix(const int32_t *a, int32_t a_count, const int32_t *b, int32_t b_count);

void prefix_cache_init(struct prefix_cache *cache, struct page_pool *pool, int32_t snapshots);
void prefix_cache_destroy(struct prefix_cache *cache);

/* Counts as a use of the entry that it gives, and of the shared ones on the way there. */
struct cache_match prefix_cache_find(struct prefix_cache *cache, const int32_t *tokens,
                                     int32_t count);

/* Copies the prefix and holds its pages, evicting an entry if need be. Gives the snapshot that its
 * state is to be saved in, or NO_SNAPSHOT if an entry covers it already. */
int32_t prefix_cache_add(struct prefix_cache *cache, const struct prefix *prefix);

/* Evicts until a page is free. False if sequences hold them all. */
bool prefix_cache_free_a_page(struct prefix_cache *cache);

#endif
