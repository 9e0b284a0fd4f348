#include "worker/cache/disk/index.h"

#include <sys/param.h>

#include "base/alloc.h"

/* A shared entry counts for this many conversations. */
enum { SHARED_USES = 8 };

struct disk_piece {
    struct keyed keyed;
    uint64_t bytes; /* 0 while it has no file */
    int32_t holders;
};

void disk_index_free(struct disk_index *index) {
    for (struct disk_entry *entry = key_table_next(&index->entries, NULL); entry != NULL;
         entry = key_table_next(&index->entries, &entry->keyed))
        free(entry->stored);
    key_table_free(&index->entries);
    key_table_free(&index->pieces);
    buffer_free(&index->foreign);
    buffer_free(&index->doomed);
    buffer_free(&index->touched);
    buffer_free(&index->changes);
    index->bytes = 0;
}

static void list_file(struct buffer *list, struct cache_file file) {
    buffer_append(list, (const char *)&file, sizeof file);
}

static void doom(struct disk_index *index, struct cache_file file, uint64_t bytes) {
    list_file(&index->doomed, file);
    index->bytes -= bytes;
}

static void note_change(struct disk_index *index, const struct disk_entry *entry, bool is_present) {
    struct disk_change change = {entry->stored->summary, is_present};
    buffer_append(&index->changes, (const char *)&change, sizeof change);
}

static struct disk_piece *piece_for(struct disk_index *index, struct cache_key key) {
    struct disk_piece *piece = key_table_find(&index->pieces, key);
    if (piece == NULL) {
        piece = allocate(1, sizeof *piece);
        piece->keyed.key = key;
        key_table_insert(&index->pieces, &piece->keyed);
    }
    return piece;
}

void disk_index_add_piece(struct disk_index *index, struct cache_key key, uint64_t bytes) {
    struct disk_piece *piece = piece_for(index, key);
    index->bytes += bytes - piece->bytes;
    piece->bytes = bytes;
}

uint64_t disk_index_piece_bytes(const struct disk_index *index, struct cache_key key) {
    const struct disk_piece *piece = key_table_find(&index->pieces, key);
    return piece != NULL ? piece->bytes : 0;
}

void disk_index_hold(struct disk_index *index, const struct stored_entry *stored) {
    for (int64_t i = 0; i < stored->piece_count; i++)
        piece_for(index, stored->pieces[i])->holders++;
}

void disk_index_release(struct disk_index *index, const struct stored_entry *stored) {
    for (int64_t i = 0; i < stored->piece_count; i++)
        piece_for(index, stored->pieces[i])->holders--;
}

static uint64_t entry_file_bytes(const struct disk_entry *entry) {
    return cache_file_bytes(stored_entry_bytes(entry->stored->piece_count));
}

void disk_index_add_entry(struct disk_index *index, struct stored_entry *stored, int64_t used_ms) {
    struct disk_entry *entry = allocate(1, sizeof *entry);
    *entry = (struct disk_entry){
        .keyed.key = summary_key(&stored->summary), .stored = stored, .used_ms = used_ms};
    key_table_insert(&index->entries, &entry->keyed);
    index->bytes += entry_file_bytes(entry);
    note_change(index, entry, true);
}

void disk_index_touch(struct disk_index *index, struct disk_entry *entry, int64_t now_ms) {
    entry->used_ms = now_ms;
    entry->superseded = false;
    list_file(&index->touched, (struct cache_file){index->identity, entry->keyed.key, FILE_ENTRY});
}

/* The last one stays, because the next turn may leave out the reply that the new entry ends with.
 */
void disk_index_note_ancestors(struct disk_index *index, const struct prefix_summary *summary,
                               const struct cache_key *block_keys, int64_t now_ms) {
    struct disk_entry *last = NULL;
    for (struct disk_entry *entry = key_table_next(&index->entries, NULL); entry != NULL;
         entry = key_table_next(&index->entries, &entry->keyed)) {
        const struct prefix_summary *old = &entry->stored->summary;
        if (summary_length(old) >= summary_length(summary) ||
            !same_key(old->head, block_keys[old->state_position / BLOCK_TOKENS]))
            continue;
        if (old->shared) {
            disk_index_touch(index, entry, now_ms);
        } else if (!summary->shared) {
            entry->superseded = true;
            if (last == NULL || summary_length(old) > summary_length(&last->stored->summary))
                last = entry;
        }
    }
    if (last != NULL)
        last->superseded = false;
}

static void evict_piece(struct disk_index *index, struct disk_piece *piece) {
    doom(index, (struct cache_file){index->identity, piece->keyed.key, FILE_PIECE}, piece->bytes);
    key_table_remove(&index->pieces, &piece->keyed);
    free(piece);
}

/* The entry's file goes first, so that a crash leaves no entry without its pieces. */
static void evict_entry(struct disk_index *index, struct disk_entry *entry) {
    note_change(index, entry, false);
    doom(index, (struct cache_file){index->identity, entry->keyed.key, FILE_ENTRY},
         entry_file_bytes(entry));
    for (int64_t i = 0; i < entry->stored->piece_count; i++) {
        struct disk_piece *piece = piece_for(index, entry->stored->pieces[i]);
        if (--piece->holders == 0)
            evict_piece(index, piece);
    }
    key_table_remove(&index->entries, &entry->keyed);
    free(entry->stored);
    free(entry);
}

/* An entry is worth the tokens that it saves for its bytes, and less as it ages. */
static double worth(const struct disk_entry *entry, double state_tokens, int64_t now_ms) {
    const struct prefix_summary *summary = &entry->stored->summary;
    double saved = (double)summary->own_tokens * (summary->shared ? SHARED_USES : 1);
    return saved / (summary->own_tokens + state_tokens) / (double)MAX(now_ms - entry->used_ms, 1);
}

static struct disk_entry *victim(const struct disk_index *index, double state_tokens,
                                 int64_t now_ms) {
    struct disk_entry *best = key_table_next(&index->entries, NULL);
    for (struct disk_entry *entry = best; entry != NULL;
         entry = key_table_next(&index->entries, &entry->keyed))
        if (entry->superseded != best->superseded
                ? entry->superseded
                : worth(entry, state_tokens, now_ms) < worth(best, state_tokens, now_ms))
            best = entry;
    return best;
}

void disk_index_shrink(struct disk_index *index, uint64_t limit_bytes, double state_tokens,
                       int64_t now_ms) {
    for (struct disk_piece *piece = key_table_next(&index->pieces, NULL), *next; piece != NULL;
         piece = next) {
        next = key_table_next(&index->pieces, &piece->keyed);
        if (piece->holders == 0)
            evict_piece(index, piece);
    }
    while (index->bytes > limit_bytes && index->foreign.length > 0) {
        struct listed_file oldest;
        index->foreign.length -= sizeof oldest;
        memcpy(&oldest, index->foreign.bytes + index->foreign.length, sizeof oldest);
        doom(index, oldest.file, oldest.bytes);
    }
    while (index->bytes > limit_bytes && index->entries.count > 0)
        evict_entry(index, victim(index, state_tokens, now_ms));
}

static bool needs(const struct disk_entry *entry, struct cache_key key) {
    for (int64_t i = 0; i < entry->stored->piece_count; i++)
        if (same_key(entry->stored->pieces[i], key))
            return true;
    return false;
}

void disk_index_discard_piece(struct disk_index *index, struct cache_key key) {
    for (struct disk_entry *entry = key_table_next(&index->entries, NULL), *next; entry != NULL;
         entry = next) {
        next = key_table_next(&index->entries, &entry->keyed);
        if (needs(entry, key))
            evict_entry(index, entry);
    }
}

void disk_index_list_all(struct disk_index *index) {
    index->changes.length = 0;
    for (const struct disk_entry *entry = key_table_next(&index->entries, NULL); entry != NULL;
         entry = key_table_next(&index->entries, &entry->keyed))
        note_change(index, entry, true);
}
