#include "coordinator/cache/prefix_cache.h"

#include <sys/param.h>

#include "base/alloc.h"

/* A shared entry counts for as many conversations as have used it, up to this many. */
enum { MOST_USES = 8 };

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
    LIST_REMOVE(entry, link);
    block_tree_release(&cache->blocks, entry->last_block);
    free(entry->prefix.tokens);
    free(entry->prefix.pages);
    memset(entry, 0, sizeof *entry);
    cache->count--;
}

void prefix_cache_destroy(struct prefix_cache *cache) {
    for (int32_t i = 0; i < cache->capacity; i++)
        evict(cache, &cache->entries[i]);
    key_table_free(&cache->blocks);
    free(cache->entries);
}

void prefix_cache_renew(struct prefix_cache *cache, int32_t snapshots) {
    for (int32_t i = 0; i < cache->capacity; i++)
        if (!cache->entries[i].gathered)
            evict(cache, &cache->entries[i]);
    cache->capacity = cache->points + snapshots;
}

void prefix_cache_clear(struct prefix_cache *cache) {
    for (int32_t i = 0; i < cache->capacity; i++)
        if (cache->entries[i].pins == 0)
            evict(cache, &cache->entries[i]);
}

static void touch(struct prefix_cache *cache, struct cache_entry *entry) {
    entry->used_at = ++cache->clock;
    entry->superseded = false;
}

static int32_t first_position(const struct prefix *prefix) {
    return MAX(prefix->state_position, BLOCK_TOKENS);
}

/* A walk visits the entries from which some tokens can resume, the furthest first. */
struct walk {
    const int32_t *tokens;
    int32_t count;
    const struct block *block;
    struct cache_entry *entry;
    int32_t position; /* at which `entry` resumes */
};

static struct walk begin_walk(const struct prefix_cache *cache, const int32_t *tokens,
                              int32_t count) {
    return (struct walk){tokens, count, .block = block_tree_follow(&cache->blocks, tokens, count)};
}

static bool walk_on(struct walk *walk) {
    while (walk->block != NULL) {
        walk->entry =
            walk->entry != NULL ? LIST_NEXT(walk->entry, link) : LIST_FIRST(&walk->block->entries);
        if (walk->entry == NULL) {
            walk->block = walk->block->parent;
            continue;
        }
        const struct prefix *prefix = &walk->entry->prefix;
        int32_t first = walk->block->end;
        walk->position = first - 1 +
                         common_prefix(prefix->tokens + first, prefix->length + 1 - first,
                                       walk->tokens + first, walk->count - first);
        if (walk->position >= first && !walk->entry->expected)
            return true;
    }
    return false;
}

/* The hash only finds an entry. Its tokens decide, so that a collision cannot change a reply. */
static bool is_confirmed(const struct walk *walk) {
    return memcmp(walk->entry->prefix.tokens, walk->tokens,
                  (size_t)walk->block->end * sizeof *walk->tokens) == 0;
}

struct cache_match prefix_cache_find(struct prefix_cache *cache, const int32_t *tokens,
                                     int32_t count) {
    struct cache_match best = {.entry = NO_ENTRY, .point = NO_ENTRY};
    struct walk walk = begin_walk(cache, tokens, count);
    const struct block *last = walk.block;
    if (last != NULL)
        best.common = last->end + common_prefix(last->sequel, last->sequel_count,
                                                tokens + last->end, count - last->end);
    for (int32_t point_position = 0; walk_on(&walk);) {
        int32_t index = (int32_t)(walk.entry - cache->entries);
        if (walk.entry->prefix.shared) {
            touch(cache, walk.entry);
            walk.entry->uses = MIN(walk.entry->uses + 1, MOST_USES);
        }
        bool is_best_point = index < cache->points && walk.position > point_position;
        if ((!is_best_point && walk.position <= best.position) || !is_confirmed(&walk))
            continue;
        if (is_best_point) {
            best.point = index;
            point_position = walk.position;
        }
        if (walk.position >= best.position) {
            best.entry = index;
            best.position = walk.position;
        }
    }
    best.common = MAX(best.common, best.position + 1);
    if (best.point != NO_ENTRY)
        touch(cache, &cache->entries[best.point]);
    if (best.entry != NO_ENTRY)
        touch(cache, &cache->entries[best.entry]);
    return best;
}

/* Every state takes the same room, so an entry is worth the tokens that it would save, times the
 * chance that it is wanted, which falls as it ages. */
static double state_worth(const struct prefix_cache *cache, const struct cache_entry *entry) {
    return (double)entry->own_tokens * entry->uses / (double)(cache->clock + 1 - entry->used_at);
}

/* Every page saves as many tokens, so only the chance is left to compare. */
static double page_worth(const struct prefix_cache *cache, const struct cache_entry *entry) {
    return entry->uses / (double)(cache->clock + 1 - entry->used_at);
}

typedef double worth_of(const struct prefix_cache *cache, const struct cache_entry *entry);

static bool goes_before(const struct prefix_cache *cache, worth_of *worth,
                        const struct cache_entry *a, const struct cache_entry *b) {
    if ((a->pins > 0) != (b->pins > 0))
        return b->pins > 0;
    return a->superseded != b->superseded ? a->superseded : worth(cache, a) < worth(cache, b);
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

/* What the cache already has on the way to a prefix. */
struct ancestry {
    struct cache_entry *cover; /* on the shelf, and serves every prompt that the prefix would */
    int32_t shared_tokens;     /* of the furthest shared entry that is shorter */
};

/* Also supersedes the shelf's conversations that `prefix` continues. */
static struct ancestry note_ancestors(struct prefix_cache *cache, struct shelf shelf,
                                      const struct prefix *prefix) {
    struct ancestry found = {0};
    for (struct walk walk = begin_walk(cache, prefix->tokens, prefix->length + 1);
         walk_on(&walk);) {
        const struct prefix *old = &walk.entry->prefix;
        if (old->shared && walk.position < prefix->length)
            found.shared_tokens = MAX(found.shared_tokens, walk.position);
        if (walk.entry < shelf.first || walk.entry >= shelf.end)
            continue;
        if (walk.position == prefix->length && old->state_position <= prefix->state_position &&
            is_confirmed(&walk))
            found.cover = walk.entry;
        else if (!old->shared && !prefix->shared && old->origin != prefix->origin)
            supersede(shelf, old->origin);
    }
    return found;
}

/* Returns a free entry of the shelf, or NULL if all are pinned. */
static struct cache_entry *make_room(struct prefix_cache *cache, struct shelf shelf) {
    struct cache_entry *entry = shelf.first;
    for (struct cache_entry *other = entry + 1; other < shelf.end && is_live(entry); other++)
        if (!is_live(other) || goes_before(cache, state_worth, other, entry))
            entry = other;
    if (entry->pins > 0)
        return NULL;
    evict(cache, entry);
    return entry;
}

static void fill(struct prefix_cache *cache, struct cache_entry *entry, const struct prefix *prefix,
                 int32_t shared_tokens) {
    int32_t pages = pages_for(prefix->length);
    entry->prefix = *prefix;
    entry->prefix.tokens = duplicate(prefix->tokens, (size_t)prefix->length + 1, sizeof(int32_t));
    entry->prefix.pages = duplicate(prefix->pages, (size_t)pages, sizeof(int32_t));
    page_allocator_hold(cache->pool, BY_CACHE, prefix->pages, pages);
    struct block *block = entry->last_block =
        block_tree_add(&cache->blocks, prefix->tokens, prefix->length + 1);
    while (block->end > first_position(prefix))
        block = block->parent;
    LIST_INSERT_HEAD(&block->entries, entry, link);
    entry->own_tokens = prefix->length - shared_tokens;
    entry->uses = 1;
    touch(cache, entry);
    entry->serial = cache->clock;
    cache->count++;
}

struct cache_addition prefix_cache_add(struct prefix_cache *cache, const struct prefix *prefix,
                                       bool as_point) {
    struct shelf shelf = {cache->entries + (as_point ? 0 : cache->points),
                          cache->entries + (as_point ? cache->points : cache->capacity)};
    INVARIANT(shelf.first < shelf.end && prefix->length >= BLOCK_TOKENS);
    struct ancestry ancestry = note_ancestors(cache, shelf, prefix);
    struct cache_entry *entry = ancestry.cover;
    if (entry != NULL) {
        entry->prefix.shared |= prefix->shared;
        entry->prefix.origin = prefix->origin;
        touch(cache, entry);
        return (struct cache_addition){(int32_t)(entry - cache->entries), false};
    }
    entry = make_room(cache, shelf);
    if (entry == NULL)
        return (struct cache_addition){NO_ENTRY, false};
    fill(cache, entry, prefix, ancestry.shared_tokens);
    return (struct cache_addition){(int32_t)(entry - cache->entries), true};
}

int32_t prefix_cache_expect(struct prefix_cache *cache, const struct prefix *prefix) {
    struct shelf shelf = {cache->entries, cache->entries + cache->points};
    struct ancestry ancestry = note_ancestors(cache, shelf, prefix);
    struct cache_entry *entry = make_room(cache, shelf);
    if (entry == NULL)
        return NO_ENTRY;
    fill(cache, entry, prefix, ancestry.shared_tokens);
    entry->expected = true;
    entry->pins = 1;
    page_allocator_hold(cache->pool, BY_SEQUENCE, prefix->pages, pages_for(prefix->length));
    return (int32_t)(entry - cache->entries);
}

void prefix_cache_settle(struct prefix_cache *cache, int32_t point, bool has_arrived) {
    struct cache_entry *entry = &cache->entries[point];
    page_allocator_release(cache->pool, BY_SEQUENCE, entry->prefix.pages,
                           pages_for(entry->prefix.length));
    entry->expected = false;
    entry->pins = 0;
    entry->gathered = entry->lasting = entry->for_disk = true;
    touch(cache, entry);
    if (!has_arrived)
        evict(cache, entry);
}

void prefix_cache_adopt(struct prefix_cache *cache, int32_t point, const struct prefix *prefix,
                        int32_t own_tokens, bool for_disk) {
    struct cache_entry *entry = &cache->entries[point];
    fill(cache, entry, prefix, prefix->length - own_tokens);
    entry->gathered = entry->lasting = true;
    entry->for_disk = for_disk;
}

struct prefix_summary summary_of(const struct cache_entry *entry) {
    const struct prefix *prefix = &entry->prefix;
    const struct block *block = entry->last_block;
    while (block->end > prefix->state_position)
        block = block->parent;
    struct prefix_summary summary = {.head = block->keyed.key,
                                     .state_position = prefix->state_position,
                                     .tail_count = prefix->length + 1 - prefix->state_position,
                                     .own_tokens = entry->own_tokens,
                                     .shared = prefix->shared};
    INVARIANT(summary_is_sound(&summary));
    memcpy(summary.tail, prefix->tokens + prefix->state_position,
           (size_t)summary.tail_count * sizeof *summary.tail);
    return summary;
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
        if (!is_live(entry) || (best != NULL && !goes_before(cache, page_worth, entry, best)))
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
