#include "coordinator/cache/recovery_points.h"

static struct cache_entry *pinned_entry(const struct prefix_cache *cache, struct pin pin) {
    struct cache_entry *entry = &cache->entries[pin.entry];
    return pin.serial != 0 && entry->serial == pin.serial ? entry : NULL;
}

static void unpin(struct prefix_cache *cache, struct pin *pin) {
    struct cache_entry *entry = pinned_entry(cache, *pin);
    if (entry != NULL)
        entry->pins--;
    *pin = (struct pin){0};
}

static struct pin pin_entry(struct prefix_cache *cache, int32_t index) {
    cache->entries[index].pins++;
    return (struct pin){index, cache->entries[index].serial};
}

void points_adopt(struct prefix_cache *cache, struct point_pins *pins, struct cache_match match) {
    pins->length = 0;
    if (match.point == NO_ENTRY)
        return;
    pins->current = pin_entry(cache, match.point);
    pins->length = match.point == match.entry ? match.position
                                              : cache->entries[match.point].prefix.state_position;
}

void points_release(struct prefix_cache *cache, struct point_pins *pins) {
    unpin(cache, &pins->current);
    unpin(cache, &pins->next);
}

int32_t points_covered_length(const struct prefix_cache *cache, const struct point_pins *pins) {
    bool was_evicted = pins->current.serial != 0 && pinned_entry(cache, pins->current) == NULL;
    return was_evicted ? 0 : pins->length;
}

struct cache_addition points_take(struct prefix_cache *cache, struct point_pins *pins,
                                  const struct prefix *prefix, int32_t length) {
    struct cache_addition added = prefix_cache_add(cache, prefix, true);
    if (pinned_entry(cache, pins->current) == NULL)
        pins->current = (struct pin){0};
    pins->length = length;
    if (added.entry != NO_ENTRY) {
        unpin(cache, &pins->next);
        pins->next = pin_entry(cache, added.entry);
    }
    return added;
}

void points_confirm(struct prefix_cache *cache, uint64_t clock) {
    for (int32_t i = 0; i < cache->points; i++) {
        struct cache_entry *entry = &cache->entries[i];
        entry->gathered |= is_live(entry) && !entry->expected && entry->serial <= clock;
    }
}

/* A sequence's last point in its prompt stays useful: the next turn may leave out the reasoning. */
void points_advance(struct prefix_cache *cache, struct point_pins *pins, uint64_t origin,
                    int32_t prompt_tokens) {
    const struct cache_entry *next = pinned_entry(cache, pins->next);
    struct cache_entry *old = pinned_entry(cache, pins->current);
    if (next == NULL || !next->gathered)
        return;
    if (old != NULL && old != next && old->prefix.origin == origin && !old->prefix.shared &&
        (old->prefix.length > prompt_tokens || next->prefix.length <= prompt_tokens))
        old->superseded = true;
    unpin(cache, &pins->current);
    pins->current = pins->next;
    pins->next = (struct pin){0};
}
