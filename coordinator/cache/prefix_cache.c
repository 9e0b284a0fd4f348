#include "coordinator/cache/prefix_cache.h"

#include <sys/param.h>

#include "base/alloc.h"

int32_t common_prefix(const int32_t *a, int32_t a_count, const int32_t *b, int32_t b_count) {
    int32_t most = MIN(a_count, b_count), same = 0;
    while (same + PAGE_TOKENS <= most && memcmp(a + same, b + same, PAGE_TOKENS * sizeof *a) == 0)
        same += PAGE_TOKENS;
    while (same < most && a[same] == b[same])
        same++;
    return same;
}

void prefix_cache_init(struct prefix_cache *cache, struct page_allocator *pool, int32_t points) {
    *cache = (struct prefix_cache){
        .pool = pool,
        .entries = allocate((size_t)points + MAX_SNAPSHOTS, sizeof *cache->entries),
        .points = points,
        .capacity = points};
}

static void evict(struct prefix_cache *cache, struct cache_entry *entry) {
    if (!is_live(entry))
        return;
    page_allocator_release(cache->pool, BY_CACHE, entry->prefix.pages,
                           pages_for(entry->prefix.length));
    free(entry->prefix.tokens);
    free(entry->prefix.pages);
    memset(entry, 0, sizeof *entry);
    cache->count--;
}

void prefix_cache_destroy(struct prefix_cache *cache) {
    for (int32_t i = 0; i < cache->capacity; i++)
        evict(cache, &cache->entries[i]);
    free(cache->entries);
}

void prefix_cache_renew(struct prefix_cache *cache, int32_t snapshots) {
    for (int32_t i = 0; i < cache->capacity; i++)
        if (!cache->entries[i].gathered)
            evict(cache, &cache->entries[i]);
    cache->capacity = cache->points + snapshots;
}

static void touch(struct prefix_cache *cache, struct cache_entry *entry) {
    entry->used_at = ++cache->clock;
    entry->superseded = false;
}

static int32_t common_with(const struct cache_entry *entry, const int32_t *tokens, int32_t count) {
    return is_live(entry)
               ? common_prefix(entry->prefix.tokens, entry->prefix.length + 1, tokens, count)
               : 0;
}

struct cache_match prefix_cache_find(struct prefix_cache *cache, const int32_t *tokens,
                                     int32_t count) {
    struct cache_match best = {.entry = NO_ENTRY, .point = NO_ENTRY};
    for (int32_t i = 0; i < cache->capacity; i++) {
        struct cache_entry *entry = &cache->entries[i];
        int32_t common = common_with(entry, tokens, count), position = common - 1;
        best.common = MAX(best.common, common);
        if (position < MAX(entry->prefix.state_position, DELTA_CHUNK))
            continue;
        if (entry->prefix.shared)
            touch(cache, entry);
        if (position > best.position)
            best =
                (struct cache_match){i, i < cache->points ? i : best.point, position, best.common};
    }
    if (best.point != NO_ENTRY)
        touch(cache, &cache->entries[best.point]);
    if (best.entry != NO_ENTRY)
        touch(cache, &cache->entries[best.entry]);
    return best;
}

static bool goes_before(const struct cache_entry *a, const struct cache_entry *b) {
    if ((a->pins > 0) != (b->pins > 0))
        return b->pins > 0;
    return a->superseded != b->superseded ? a->superseded : a->used_at < b->used_at;
}

/* A shelf is the range of entries of one kind: the points, or the snapshots. */
struct shelf {
    struct cache_entry *first, *end;
};

/* A conversation that has gone on needs neither its last prompt's end nor its last reply's. */
static void supersede(struct shelf shelf, uint64_t origin) {
    for (struct cache_entry *entry = shelf.first; entry < shelf.end; entry++)
        if (is_live(entry) && entry->prefix.origin == origin && !entry->prefix.shared)
            entry->superseded = true;
}

/* Supersedes the conversations that `prefix` continues, and returns any entry that covers it. */
static struct cache_entry *note_ancestors(struct shelf shelf, const struct prefix *prefix) {
    struct cache_entry *cover = NULL;
    for (struct cache_entry *entry = shelf.first; entry < shelf.end; entry++) {
        const struct prefix *old = &entry->prefix;
        int32_t position = common_with(entry, prefix->tokens, prefix->length + 1) - 1;
        if (position == prefix->length && old->state_position <= prefix->state_position)
            cover = entry;
        else if (position >= MAX(old->state_position, DELTA_CHUNK) && !old->shared &&
                 !prefix->shared && old->origin != prefix->origin)
            supersede(shelf, old->origin);
    }
    return cover;
}

struct cache_addition prefix_cache_add(struct prefix_cache *cache, const struct prefix *prefix,
                                       bool as_point) {
    struct shelf shelf = {cache->entries + (as_point ? 0 : cache->points),
                          cache->entries + (as_point ? cache->points : cache->capacity)};
    INVARIANT(shelf.first < shelf.end && prefix->length > 0);
    struct cache_entry *entry = note_ancestors(shelf, prefix);
    if (entry != NULL) {
        entry->prefix.shared |= prefix->shared;
        entry->prefix.origin = prefix->origin;
        touch(cache, entry);
        return (struct cache_addition){(int32_t)(entry - cache->entries), false};
    }
    entry = shelf.first;
    for (struct cache_entry *other = entry + 1; other < shelf.end && is_live(entry); other++)
        if (!is_live(other) || goes_before(other, entry))
            entry = other;
    if (entry->pins > 0)
        return (struct cache_addition){NO_ENTRY, false};
    evict(cache, entry);

    int32_t pages = pages_for(prefix->length);
    entry->prefix = *prefix;
    entry->prefix.tokens = duplicate(prefix->tokens, (size_t)prefix->length + 1, sizeof(int32_t));
    entry->prefix.pages = duplicate(prefix->pages, (size_t)pages, sizeof(int32_t));
    page_allocator_hold(cache->pool, BY_CACHE, prefix->pages, pages);
    touch(cache, entry);
    entry->serial = cache->clock;
    cache->count++;
    return (struct cache_addition){(int32_t)(entry - cache->entries), true};
}

static bool is_continued(const struct prefix_cache *cache, const struct prefix *prefix) {
    int32_t last = pages_for(prefix->length) - 1;
    for (int32_t i = 0; i < cache->capacity; i++) {
        const struct prefix *other = &cache->entries[i].prefix;
        if (other->length > prefix->length && other->pages[last] == prefix->pages[last])
            return true;
    }
    return false;
}

/* Whoever holds a page holds all before it, so an entry whose last page is in use frees nothing.
 * Nor does one that another entry continues. */
static struct cache_entry *victim(struct prefix_cache *cache) {
    struct cache_entry *best = NULL;
    for (int32_t i = 0; i < cache->capacity; i++) {
        struct cache_entry *entry = &cache->entries[i];
        if (!is_live(entry) || (best != NULL && !goes_before(entry, best)))
            continue;
        int32_t last = entry->prefix.pages[pages_for(entry->prefix.length) - 1];
        if (cache->pool->holds[last][BY_SEQUENCE] == 0 && !is_continued(cache, &entry->prefix))
            best = entry;
    }
    return best;
}

bool prefix_cache_free_a_page(struct prefix_cache *cache) {
    if (cache->pool->used == cache->pool->total)
        return false;
    while (cache->pool->free == 0) {
        struct cache_entry *entry = victim(cache);
        INVARIANT(entry != NULL);
        evict(cache, entry);
    }
    return true;
}

int32_t prefix_cache_resize_pool(struct prefix_cache *cache, int32_t pages, int32_t **moves) {
    struct page_allocator *pool = cache->pool;
    while (pool->total - pool->free > pages)
        evict(cache, victim(cache));
    int32_t total = pool->total, count = 0, *places = page_allocator_resize(pool, pages);
    for (int32_t i = 0; i < cache->capacity; i++) {
        struct prefix *prefix = &cache->entries[i].prefix;
        for (int32_t at = 0; at < pages_for(prefix->length); at++)
            prefix->pages[at] = places[prefix->pages[at]];
    }
    int32_t *move = *moves = allocate(2 * (size_t)MIN(total, pages), sizeof **moves);
    for (int32_t page = 0; page < total; page++) {
        if (places[page] == page)
            continue;
        *move++ = page;
        *move++ = places[page];
        count++;
    }
    free(places);
    return count;
}
