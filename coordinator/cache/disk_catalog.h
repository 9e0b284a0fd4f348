/* The entries that the ranks have on their disks, as their news has told. Disks may differ. */
#ifndef COORDINATOR_CACHE_DISK_CATALOG_H
#define COORDINATOR_CACHE_DISK_CATALOG_H

#include "proto/cache/key_table.h"
#include "proto/messages/cache.h"

struct catalog_entry {
    struct keyed keyed; /* by the summary's head */
    struct prefix_summary summary;
    uint32_t ranks; /* Bit r is set if rank r has the entry. */
};

/* The catalog starts zeroed. */
struct disk_catalog {
    struct key_table entries;
};

void disk_catalog_free(struct disk_catalog *catalog);
void disk_catalog_note(struct disk_catalog *catalog, int32_t rank, const struct cache_news *news);
void disk_catalog_drop_rank(struct disk_catalog *catalog, int32_t rank);

struct catalog_match {
    const struct catalog_entry *entry; /* or NULL */
    int32_t position;
};

/* Finds the entry from which `tokens` can resume furthest, if that is at `least` or beyond. */
struct catalog_match disk_catalog_find(const struct disk_catalog *catalog, const int32_t *tokens,
                                       int32_t count, int32_t least);

#endif
