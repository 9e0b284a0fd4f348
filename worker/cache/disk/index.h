/* What one worker's folder holds, and what to evict from it. The index does no I/O: it lists the
 * files that are to be removed or touched, and the changes that the coordinator is to hear of. */
#ifndef WORKER_CACHE_DISK_INDEX_H
#define WORKER_CACHE_DISK_INDEX_H

#include "base/buffer.h"
#include "proto/cache/cache_files.h"
#include "proto/cache/key_table.h"

struct disk_entry {
    struct keyed keyed;
    struct stored_entry *stored;
    int64_t used_ms;
    bool superseded; /* Its conversation has moved on, so it is evicted first. */
};

/* The index starts zeroed but for its identity. */
struct disk_index {
    uint64_t identity;
    struct key_table entries, pieces;
    struct buffer foreign; /* of struct listed_file, the oldest last */
    uint64_t bytes;        /* of all files, foreign ones too */
    /* The caller empties these. The first two are of struct cache_file, and the third of struct
     * disk_change. */
    struct buffer doomed, touched, changes;
};

void disk_index_free(struct disk_index *index);

/* Notes a piece's file, and returns the size of one, which is 0 if there is none. */
void disk_index_add_piece(struct disk_index *index, struct cache_key key, uint64_t bytes);
uint64_t disk_index_piece_bytes(const struct disk_index *index, struct cache_key key);

/* Keeps an entry's pieces from eviction while it is written, and lets them go again. Those that
 * were written stay until room is next made, so a write that starts again finds them. */
void disk_index_hold(struct disk_index *index, const struct stored_entry *stored);
void disk_index_release(struct disk_index *index, const struct stored_entry *stored);

/* Notes an entry's file. The index takes `stored`, whose pieces the caller has held. */
void disk_index_add_entry(struct disk_index *index, struct stored_entry *stored, int64_t used_ms);

void disk_index_touch(struct disk_index *index, struct disk_entry *entry, int64_t now_ms);

/* Supersedes the entries that a new one continues, but for the last, and touches the shared ones.
 */
void disk_index_note_ancestors(struct disk_index *index, const struct prefix_summary *summary,
                               const struct cache_key *block_keys, int64_t now_ms);

/* Evicts until the files take at most `limit_bytes`, or only held pieces are left. `state_tokens`
 * is how many tokens' pages are as large as a state. */
void disk_index_shrink(struct disk_index *index, uint64_t limit_bytes, double state_tokens,
                       int64_t now_ms);

/* Evicts a damaged piece, and every entry that needs it. */
void disk_index_discard_piece(struct disk_index *index, struct cache_key key);

/* Replaces the changes by one for each entry. */
void disk_index_list_all(struct disk_index *index);

#endif
