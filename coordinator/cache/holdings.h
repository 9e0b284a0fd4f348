/* What a worker still holds from an earlier coordinator, as it has told, and how the prefix cache
 * adopts that. */
#ifndef COORDINATOR_CACHE_HOLDINGS_H
#define COORDINATOR_CACHE_HOLDINGS_H

#include "coordinator/cache/prefix_cache.h"

/* The struct starts zeroed. */
struct holdings {
    struct point_label labels[MAX_POINTS]; /* by point; one that was not told has no pages */
    int32_t (*tokens)[PAGE_TOKENS];        /* by page */
    int32_t pages;
};

/* Copies one message's part. The pool has `pages`. */
void holdings_note(struct holdings *holdings, const struct holdings_part *part, int32_t pages);

/* Adds to an empty cache each point whose tokens are those that its label says. */
void holdings_adopt(const struct holdings *holdings, struct prefix_cache *cache);

/* Leaves the holdings empty. */
void holdings_free(struct holdings *holdings);

#endif
