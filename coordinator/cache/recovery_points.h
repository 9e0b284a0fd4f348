/* A recovery point is a prefix cache entry whose recurrent state every rank holds whole. A running
 * sequence pins the point from which it would go on after the loss of a rank. While its next point
 * is being gathered it pins both, so it is never without one. */
#ifndef COORDINATOR_CACHE_RECOVERY_POINTS_H
#define COORDINATOR_CACHE_RECOVERY_POINTS_H

#include "coordinator/cache/prefix_cache.h"

/* A pin names a point, which may have been evicted since. Serial 0 names none. */
struct pin {
    int32_t entry;
    uint64_t serial;
};

/* The points of one sequence. The struct starts zeroed. */
struct point_pins {
    struct pin current, next;
    int32_t length; /* at which the sequence last took a point, or failed to get one */
};

/* Pins the point, if any, that the match found on the way to its position. */
void points_adopt(struct prefix_cache *cache, struct point_pins *pins, struct cache_match match);
void points_release(struct prefix_cache *cache, struct point_pins *pins);

/* Returns `pins->length`, or 0 if the current point has been evicted. */
int32_t points_covered_length(const struct prefix_cache *cache, const struct point_pins *pins);

/* Makes `prefix` the next point of a sequence that has `length` rows. If the entry is new, the
 * caller has the workers gather the state into it. */
struct cache_addition points_take(struct prefix_cache *cache, struct point_pins *pins,
                                  const struct prefix *prefix, int32_t length);

/* Notes that every rank has the points that were taken until the cache's clock read `clock`. */
void points_confirm(struct prefix_cache *cache, uint64_t clock);

/* Makes the next point the current one, if it is confirmed. `origin` is the sequence's number. */
void points_advance(struct prefix_cache *cache, struct point_pins *pins, uint64_t origin,
                    int32_t prompt_tokens);

#endif
