#include "worker/cache/disk/pieces.h"

#include <sys/param.h>
#include <xxhash.h>

#include "base/alloc.h"

/* A page's piece holds its tokens, and then its unit of each paged array. */
enum { STATE_PART_BYTES = 4 << 20, TOKEN_BYTES = PAGE_TOKENS * sizeof(int32_t) };

uint64_t layout_identity(const struct cache *cache, uint64_t seed) {
    for (int32_t i = 0; i < cache->array_count; i++) {
        const struct cache_array *array = &cache->arrays[i];
        const struct cache_descriptor *descriptor = &cache->kinds[array->kind];
        uint64_t facts[] = {array->layer, array->kind, descriptor->unit_bytes,
                            descriptor->units.total};
        seed = XXH64(facts, sizeof facts, seed);
    }
    return seed;
}

size_t largest_piece_bytes(const struct cache *cache) {
    return MAX(TOKEN_BYTES + cache->page_bytes,
               MIN(cache->store_layout.point_bytes, STATE_PART_BYTES));
}

int32_t piece_count(const struct cache *cache, const struct point_label *label) {
    return label->page_count + (int32_t)howmany(cache->store_layout.point_bytes, STATE_PART_BYTES);
}

static size_t state_offset(const struct point_label *label, int32_t piece) {
    return (size_t)(piece - label->page_count) * STATE_PART_BYTES;
}

size_t piece_bytes(const struct cache *cache, const struct point_label *label, int32_t piece) {
    if (piece < label->page_count)
        return TOKEN_BYTES + cache->page_bytes;
    return MIN(cache->store_layout.point_bytes - state_offset(label, piece), STATE_PART_BYTES);
}

/* The last token has no row, so only the summary has it. */
static int32_t token_at(const struct store *store, const struct point_label *label,
                        int32_t position) {
    const struct prefix_summary *summary = &label->summary;
    if (position >= summary->state_position)
        return summary->tail[position - summary->state_position];
    return store->tokens[label->pages[position / PAGE_TOKENS]][position % PAGE_TOKENS];
}

struct cache_key *label_block_keys(const struct store *store, const struct point_label *label) {
    const struct prefix_summary *summary = &label->summary;
    int32_t count = summary_length(summary) + 1, *tokens = allocate(count, sizeof *tokens);
    for (int32_t position = 0; position < count; position++)
        tokens[position] = token_at(store, label, position);
    struct cache_key *keys = block_keys(tokens, count);
    free(tokens);
    struct state_marks marks = store->marks[label->point];
    if (same_key(keys[summary->state_position / BLOCK_TOKENS], summary->head) &&
        marks.state_position == summary->state_position && marks.length >= count - 1)
        return keys;
    free(keys);
    return NULL;
}

/* A whole page depends on the tokens up to its end, and on the next one, which the MTP layer has
 * read. The other pieces are the entry's own, and are told apart by numbers that no token has. */
struct stored_entry *describe_entry(const struct cache *cache, const struct point_label *label,
                                    const struct cache_key *block_keys) {
    int32_t count = piece_count(cache, label);
    struct stored_entry *entry = allocate(1, stored_entry_bytes(count));
    memcpy(&entry->summary, &label->summary, sizeof entry->summary);
    entry->piece_count = count;
    for (int32_t piece = 0; piece < count; piece++) {
        int32_t end = (piece + 1) * PAGE_TOKENS;
        bool is_whole_page = end <= summary_length(&label->summary);
        int32_t word = is_whole_page ? token_at(&cache->store, label, end) : -1 - piece;
        entry->pieces[piece] = key_extend(is_whole_page ? block_keys[end / BLOCK_TOKENS]
                                                        : summary_key(&label->summary),
                                          &word, 1);
    }
    return entry;
}

static char *state_part(const struct store *store, const struct point_label *label, int32_t piece) {
    return (char *)store->point_memory + label->point * store->layout.point_bytes +
           state_offset(label, piece);
}

/* The unused end of a page is left out, since it may hold what another request left there. */
static void download_page(const struct cache *cache, struct device *device, int32_t page,
                          int32_t tokens, char *payload) {
    if (tokens < PAGE_TOKENS)
        memset(payload, 0, TOKEN_BYTES + cache->page_bytes);
    memcpy(payload, cache->store.tokens[page], tokens * sizeof(int32_t));
    payload += TOKEN_BYTES;
    for (int32_t i = 0; i < cache->array_count; i++) {
        const struct cache_descriptor *descriptor = &cache->kinds[cache->arrays[i].kind];
        if (!descriptor->paged)
            continue;
        size_t bytes = descriptor->unit_bytes, rows = descriptor->page_rows;
        const char *unit = (char *)cache->store.arrays[cache->arrays[i].store_index] + page * bytes;
        device->ops->download(device, payload, unit,
                              rows > 0 ? tokens * rows / PAGE_TOKENS * (bytes / rows) : bytes);
        payload += bytes;
    }
}

void piece_download(const struct cache *cache, struct device *device,
                    const struct point_label *label, int32_t piece, char *payload) {
    if (piece < label->page_count)
        download_page(cache, device, label->pages[piece],
                      MIN(summary_length(&label->summary) - piece * PAGE_TOKENS, PAGE_TOKENS),
                      payload);
    else
        device->ops->download(device, payload, state_part(&cache->store, label, piece),
                              piece_bytes(cache, label, piece));
}

void piece_upload(struct cache *cache, struct device *device, const struct point_label *label,
                  int32_t piece, const char *payload) {
    struct store *store = &cache->store;
    if (piece >= label->page_count) {
        device->ops->upload(device, state_part(store, label, piece), payload,
                            piece_bytes(cache, label, piece));
        return;
    }
    int32_t page = label->pages[piece];
    memcpy(store->tokens[page], payload, TOKEN_BYTES);
    payload += TOKEN_BYTES;
    for (size_t i = 0; i < store->layout.array_count; i++) {
        size_t bytes = store->layout.page_bytes[i];
        device->ops->upload(device, (char *)store->arrays[i] + page * bytes, payload, bytes);
        payload += bytes;
    }
}
