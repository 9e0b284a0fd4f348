/* Keeps the workers' labels in step with the prefix cache, and tells a rank to fetch. */
#include "coordinator/scheduler/state.h"

/* Past this many, more labels wait for the next orders, so that these fit a message. */
enum { LABELLED_PAGES = 1 << 19 };

static struct point_label label_of(const struct prefix_cache *cache, int32_t point) {
    const struct prefix *prefix = &cache->entries[point].prefix;
    return (struct point_label){point,          summary_of(&cache->entries[point]),
                                prefix->origin, pages_for(prefix->length),
                                prefix->pages,  .is_interim = !cache->entries[point].for_disk};
}

static bool has_current_label(const struct scheduler *scheduler, int32_t point) {
    const struct cache_entry *entry = &scheduler->cache.entries[point];
    return scheduler->labelled[point] == entry->serial &&
           scheduler->labelled_for_disk[point] == entry->for_disk;
}

/* A point is labelled only once the ranks have agreed on it, so no damage reaches a disk. */
static void compare_labels(struct scheduler *scheduler, struct cache_orders *orders) {
    int32_t pages = 0;
    for (int32_t point = 0; point < scheduler->cache.points; point++) {
        const struct cache_entry *entry = &scheduler->cache.entries[point];
        uint64_t *labelled = &scheduler->labelled[point];
        if (*labelled != 0 && !has_current_label(scheduler, point)) {
            orders->forgotten[orders->forgotten_count++] = point;
            *labelled = 0;
        }
        if (*labelled == 0 && entry->lasting && entry->gathered && pages < LABELLED_PAGES) {
            orders->labels[orders->label_count++] = label_of(&scheduler->cache, point);
            pages += pages_for(entry->prefix.length);
            *labelled = entry->serial;
            scheduler->labelled_for_disk[point] = entry->for_disk;
        }
    }
}

/* Orders wait while steps are in flight and none follows, since a worker that is in a long step
 * holds only so many messages. Nothing can overwrite an evicted point before the next plan or
 * fetch.
 */
bool scheduler_orders(struct scheduler *scheduler, bool plan_follows, struct cache_orders *orders) {
    struct fetch_state *fetch = &scheduler->fetch;
    bool fetches =
        fetch->phase == FETCH_RESERVED && scheduler->planned - plan_follows >= fetch->after_step;
    if (scheduler->config.catalog == NULL || scheduler_is_sending(scheduler) ||
        !(plan_follows || fetches || scheduler->planned == scheduler->committed))
        return false;
    *orders = (struct cache_orders){.forgotten = scheduler->forgotten,
                                    .labels = scheduler->labels,
                                    .fetches = &fetch->order,
                                    .fetch_count = fetches};
    compare_labels(scheduler, orders);
    if (fetches) {
        fetch->order = (struct fetch){fetch->rank, label_of(&scheduler->cache, fetch->point),
                                      fetch->next_page};
        fetch->phase = FETCH_READING;
    }
    return orders->forgotten_count + orders->label_count + orders->fetch_count > 0;
}

/* A released sequence leaves its point once its last rows have come back. */
bool scheduler_has_unlabelled(const struct scheduler *scheduler) {
    const struct sequence *sequence;
    TAILQ_FOREACH(sequence, &scheduler->running, link) {
        if (sequence->released)
            return true;
    }
    for (int32_t point = 0; point < scheduler->cache.points; point++) {
        const struct cache_entry *entry = &scheduler->cache.entries[point];
        if (entry->lasting && !has_current_label(scheduler, point))
            return true;
    }
    return false;
}
