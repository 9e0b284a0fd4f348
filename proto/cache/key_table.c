#include "proto/cache/key_table.h"

#include "base/alloc.h"

enum { LEAST_BUCKETS = 64 };

static struct keyed **bucket_of(const struct key_table *table, struct cache_key key) {
    return &table->buckets[key.low & (table->bucket_count - 1)];
}

static void link_item(struct key_table *table, struct keyed *item) {
    struct keyed **bucket = bucket_of(table, item->key);
    item->next = *bucket;
    *bucket = item;
}

static void grow(struct key_table *table) {
    struct key_table old = *table;
    table->bucket_count = old.bucket_count > 0 ? 2 * old.bucket_count : LEAST_BUCKETS;
    table->buckets = allocate(table->bucket_count, sizeof(struct keyed *));
    for (struct keyed *item = key_table_next(&old, NULL), *next; item != NULL; item = next) {
        next = key_table_next(&old, item);
        link_item(table, item);
    }
    free(old.buckets);
}

void key_table_insert(struct key_table *table, struct keyed *item) {
    if (table->count++ == table->bucket_count)
        grow(table);
    link_item(table, item);
}

void key_table_remove(struct key_table *table, const struct keyed *item) {
    struct keyed **link = bucket_of(table, item->key);
    while (*link != item)
        link = &(*link)->next;
    *link = item->next;
    table->count--;
}

static struct keyed *first_with(struct keyed *item, struct cache_key key) {
    while (item != NULL && !same_key(item->key, key))
        item = item->next;
    return item;
}

void *key_table_find(const struct key_table *table, struct cache_key key) {
    return table->count > 0 ? first_with(*bucket_of(table, key), key) : NULL;
}

void *key_table_find_next(const struct keyed *item) {
    return first_with(item->next, item->key);
}

void *key_table_next(const struct key_table *table, const struct keyed *item) {
    if (item != NULL && item->next != NULL)
        return item->next;
    size_t bucket = item != NULL ? (size_t)(bucket_of(table, item->key) - table->buckets) + 1 : 0;
    for (; bucket < table->bucket_count; bucket++)
        if (table->buckets[bucket] != NULL)
            return table->buckets[bucket];
    return NULL;
}

void key_table_free(struct key_table *table) {
    for (struct keyed *item = key_table_next(table, NULL), *next; item != NULL; item = next) {
        next = key_table_next(table, item);
        free(item);
    }
    free(table->buckets);
    *table = (struct key_table){0};
}
