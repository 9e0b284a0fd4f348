/* The index of the prefix cache, whose data the workers hold. An entry is a snapshot of a slot's
 * recurrent state, and the KV cache pages of its rows. A slot's tail buffers hold the rows since
 * its stored state, so a sequence can resume anywhere from `state_position` to `length`.
 *
 * The MTP layer's row p has read token p + 1. So an entry knows one token more than it has rows,
 * and resuming at p takes p + 1 tokens in common.
 *
 * The first entries are recovery points: snapshots that every rank holds whole, and that therefore
 * outlast the loss of a rank. */
#ifndef COORDINATOR_CACHE_PREFIX_CACHE_H
#define COORDINATOR_CACHE_PREFIX_CACHE_H

#include <stddef.h>

#include "coordinator/cache/block_tree.h"
#include "coordinator/cache/page_allocator.h"
#include "proto/messages/cache.h"

enum { NO_ENTRY = -1 };

struct prefix {
    int32_t *tokens; /* length + 1 */
    int32_t *pages;  /* pages_for(length) */
    int32_t state_position, length;
    uint64_t origin; /* the sequence that left it */
    bool shared;     /* prompts branch here, so a longer one does not make it obsolete */
};

struct cache_entry {
    struct prefix prefix; /* with no tokens, the snapshot is free */
    struct block *last_block;
    LIST_ENTRY(cache_entry) link; /* in the block from whose end on it can resume */
    uint64_t used_at;
    int32_t own_tokens; /* past the last shared entry on its way: what losing it would cost */
    int32_t uses;
    bool superseded; /* its conversation has moved on, so it is evicted first */
    uint64_t serial; /* tells this entry from those that its place has had before */
    int32_t pins;    /* running sequences that would recover from this point */
    bool gathered;   /* every rank is known to have this point */
    bool lasting;    /* the workers are to keep this point beyond the coordinator's life */
    bool for_disk;   /* and beyond their own */
    bool expected;   /* this point is being fetched, and cannot be used yet */
};

struct prefix_cache {
    struct page_allocator *pool;
    struct cache_entry *entries; /* the points, then the snapshots */
    struct key_table blocks;
    int32_t points, capacity, count;
    uint64_t clock;
};

struct cache_match {
    int32_t entry;    /* or NO_ENTRY */
    int32_t point;    /* the furthest that is on the way, or NO_ENTRY */
    int32_t position; /* to resume at: less than the number of tokens */
    int32_t common;   /* the most tokens shared with any entry, or up to a block fewer */
};

int32_t common_prefix(const int32_t *a, int32_t a_count, const int32_t *b, int32_t b_count);

void prefix_cache_init(struct prefix_cache *cache, struct page_allocator *pool, int32_t points);
void prefix_cache_destroy(struct prefix_cache *cache);

/* Evicts every snapshot, and every point that is not gathered, and makes room for `snapshots`. */
void prefix_cache_renew(struct prefix_cache *cache, int32_t snapshots);

/* Changes the size of the pool, of which no sequence holds a page, evicting what does not fit.
 * Returns the number of pages that have to move, and their pairs of source and target, which the
 * caller frees. */
int32_t prefix_cache_resize_pool(struct prefix_cache *cache, int32_t pages, int32_t **moves);

static inline bool is_live(const struct cache_entry *entry) {
    return entry->prefix.tokens != NULL;
}

/* Finds the entry from which `tokens` can resume furthest. That counts as a use of the entry, and
 * of the shared ones on the way there. */
struct cache_match prefix_cache_find(struct prefix_cache *cache, const int32_t *tokens,
                                     int32_t count);

struct cache_addition {
    int32_t entry; /* NO_ENTRY if every point is pinned */
    bool is_new;   /* the state is to be saved in it; otherwise it covers the prefix already */
};

/* Copies the prefix and holds its pages, evicting the entry of the same kind that is worth least
 * if need be. */
struct cache_addition prefix_cache_add(struct prefix_cache *cache, const struct prefix *prefix,
                                       bool as_point);

/* Adds a point whose data is still to come, and returns it, or NO_ENTRY if all are pinned. Until it
 * is settled, it holds its pages as a sequence does, and is neither found nor evicted. */
int32_t prefix_cache_expect(struct prefix_cache *cache, const struct prefix *prefix);
void prefix_cache_settle(struct prefix_cache *cache, int32_t point, bool has_arrived);

/* Fills a free point with one that the workers hold already. */
void prefix_cache_adopt(struct prefix_cache *cache, int32_t point, const struct prefix *prefix,
                        int32_t own_tokens, bool for_disk);

/* The entry's state must lie at or past the end of the first block. */
struct prefix_summary summary_of(const struct cache_entry *entry);

/* Evicts every entry that no running sequence would recover from. */
void prefix_cache_clear(struct prefix_cache *cache);

/* Evicts until a page is free. Returns false if sequences hold them all. */
bool prefix_cache_free_a_page(struct prefix_cache *cache);

#endif
