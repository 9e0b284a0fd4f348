/* A hash table of items that begin with a `struct keyed`. The table does not own its items, and
 * several of them may have the same key. */
#ifndef PROTO_CACHE_KEY_TABLE_H
#define PROTO_CACHE_KEY_TABLE_H

#include <stddef.h>

#include "proto/cache/cache_key.h"

struct keyed {
    struct cache_key key;
    struct keyed *next; /* in its bucket */
};

/* The table starts zeroed. */
struct key_table {
    struct keyed **buckets;
    size_t bucket_count, count;
};

void key_table_insert(struct key_table *table, struct keyed *item);
void key_table_remove(struct key_table *table, const struct keyed *item);

/* These return the first item that has the key, and the next one with an item's key, or NULL. */
void *key_table_find(const struct key_table *table, struct cache_key key);
void *key_table_find_next(const struct keyed *item);

/* Returns the item after `item` in no useful order, the first for NULL, and NULL after the last. */
void *key_table_next(const struct key_table *table, const struct keyed *item);

/* Frees the items too, and leaves the table empty. */
void key_table_free(struct key_table *table);

#endif
