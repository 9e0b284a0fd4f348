/* How a labelled recovery point is cut into the disk's pieces: first its pages, and then its state
 * in parts. Both are whole on every rank, so no piece depends on the number of ranks. */
#ifndef WORKER_CACHE_DISK_PIECES_H
#define WORKER_CACHE_DISK_PIECES_H

#include "proto/cache/cache_files.h"
#include "worker/cache/layout.h"

/* Returns `seed` combined with all that the cache's descriptors say of the pieces' layout. */
uint64_t layout_identity(const struct cache *cache, uint64_t seed);

size_t largest_piece_bytes(const struct cache *cache);
int32_t piece_count(const struct cache *cache, const struct point_label *label);
size_t piece_bytes(const struct cache *cache, const struct point_label *label, int32_t piece);

/* Returns the keys of the blocks of the label's text, which the caller frees, or NULL if the store
 * does not hold what the label says. */
struct cache_key *label_block_keys(const struct store *store, const struct point_label *label);

/* Returns what the entry's file is to hold. The caller frees it. */
struct stored_entry *describe_entry(const struct cache *cache, const struct point_label *label,
                                    const struct cache_key *block_keys);

void piece_download(const struct cache *cache, struct device *device,
                    const struct point_label *label, int32_t piece, char *payload);

/* The payload must stay as it is until the device is idle. */
void piece_upload(struct cache *cache, struct device *device, const struct point_label *label,
                  int32_t piece, const char *payload);

#endif
