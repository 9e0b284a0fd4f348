#include "coordinator/cache/disk_catalog.h"

#include "base/alloc.h"
#include "coordinator/cache/prefix_cache.h"

void disk_catalog_free(struct disk_catalog *catalog) {
    key_table_free(&catalog->entries);
}

static void drop_holder(struct disk_catalog *catalog, struct catalog_entry *entry, int32_t rank) {
    entry->ranks &= ~(1U << rank);
    if (entry->ranks != 0)
        return;
    key_table_remove(&catalog->entries, &entry->keyed);
    free(entry);
}

void disk_catalog_drop_rank(struct disk_catalog *catalog, int32_t rank) {
    for (struct catalog_entry *entry = key_table_next(&catalog->entries, NULL), *next;
         entry != NULL; entry = next) {
        next = key_table_next(&catalog->entries, &entry->keyed);
        drop_holder(catalog, entry, rank);
    }
}

static struct catalog_entry *entry_for(struct disk_catalog *catalog,
                                       const struct prefix_summary *summary) {
    struct cache_key key = summary_key(summary);
    struct catalog_entry *entry = key_table_find(&catalog->entries, summary->head);
    while (entry != NULL && !same_key(summary_key(&entry->summary), key))
        entry = key_table_find_next(&entry->keyed);
    if (entry == NULL) {
        entry = allocate(1, sizeof *entry);
        *entry = (struct catalog_entry){.keyed.key = summary->head, .summary = *summary};
        key_table_insert(&catalog->entries, &entry->keyed);
    }
    return entry;
}

void disk_catalog_note(struct disk_catalog *catalog, int32_t rank, const struct cache_news *news) {
    if (news->starts_afresh)
        disk_catalog_drop_rank(catalog, rank);
    for (int32_t i = 0; i < news->change_count; i++) {
        struct catalog_entry *entry = entry_for(catalog, &news->changes[i].summary);
        if (news->changes[i].is_present)
            entry->ranks |= 1U << rank;
        else
            drop_holder(catalog, entry, rank);
    }
}

struct catalog_match disk_catalog_find(const struct disk_catalog *catalog, const int32_t *tokens,
                                       int32_t count, int32_t least) {
    struct catalog_match best = {NULL, least - 1};
    if (catalog->entries.count == 0 || count <= least)
        return best;
    struct cache_key *keys = block_keys(tokens, count);
    for (int32_t head = (count - 1) / BLOCK_TOKENS * BLOCK_TOKENS;
         head > 0 && head + MAX_OPEN_ROWS > best.position; head -= BLOCK_TOKENS) {
        for (const struct catalog_entry *entry =
                 key_table_find(&catalog->entries, keys[head / BLOCK_TOKENS]);
             entry != NULL; entry = key_table_find_next(&entry->keyed)) {
            const struct prefix_summary *summary = &entry->summary;
            int32_t position =
                head - 1 +
                common_prefix(summary->tail, summary->tail_count, tokens + head, count - head);
            if (summary->state_position == head && position >= head && position > best.position)
                best = (struct catalog_match){entry, position};
        }
    }
    free(keys);
    return best;
}
