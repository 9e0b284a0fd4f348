#include "worker/runner/history.h"

#include "base/alloc.h"

enum {
    HASHED_TOKENS = 3,
    INDEX_ENTRIES = 1 << 16,
    INDEX_REACH = 4 * INDEX_ENTRIES, /* older tokens would have been crowded out */
};

void history_allocate(struct history *history, const struct sharding *sharding,
                      struct store *store) {
    history->sharding = sharding;
    history->tokens = store->tokens;
    history->slot_count = sharding->assignment.slots;
    history->vocabulary = sharding->shape.vocabulary;
    for (int32_t slot = 0; slot < history->slot_count; slot++)
        history->slots[slot] = (struct slot_history){
            .pages = allocate(ceil_div(sharding->assignment.context, PAGE_TOKENS), sizeof(int32_t)),
            .latest = allocate(INDEX_ENTRIES, sizeof(int32_t)),
            .tallies = allocate(history->vocabulary, sizeof(struct tally))};
}

size_t history_bytes(const struct sharding *sharding) {
    size_t words = (size_t)ceil_div(sharding->assignment.context, PAGE_TOKENS) + INDEX_ENTRIES;
    return sharding->assignment.slots *
           (words * sizeof(int32_t) + sharding->shape.vocabulary * sizeof(struct tally));
}

void history_free(struct history *history) {
    for (int32_t slot = 0; slot < history->slot_count; slot++) {
        free(history->slots[slot].pages);
        free(history->slots[slot].latest);
        free(history->slots[slot].tallies);
    }
}

void history_open(struct history *history, int32_t slot, const struct token_value *biases,
                  int32_t bias_count) {
    struct slot_history *own = &history->slots[slot];
    if (own->indexed > 0)
        memset(own->latest, 0, INDEX_ENTRIES * sizeof *own->latest);
    if (own->biased || own->tallied > 0)
        memset(own->tallies, 0, history->vocabulary * sizeof *own->tallies);
    own->indexed = own->tallied = 0;
    own->biased = bias_count > 0;
    for (int32_t i = 0; i < bias_count; i++) {
        struct tally *tally = &own->tallies[biases[i].token];
        if (biases[i].value == BIAS_HELD_BACK)
            tally->held_back = 1;
        else
            tally->bias = biases[i].value;
    }
}

void history_take_back(struct history *history, struct device *device,
                       const struct segment *segment) {
    struct slot_history *own = &history->slots[segment->slot];
    struct tally *on_device = history->device_tallies + (size_t)segment->slot * history->vocabulary;
    while (own->tallied > max_i32(segment->position, segment->prompt_tokens)) {
        int32_t token = vocabulary_token(history->sharding,
                                         *history_token(history, segment->slot, --own->tallied));
        own->tallies[token].generated--;
        device->ops->upload(device, &on_device[token], &own->tallies[token], sizeof *on_device);
    }
    own->indexed = min_i32(own->indexed, segment->position + 1);
}

static int32_t *entry_before(const struct history *history, int32_t slot, int32_t end) {
    uint64_t hash = 0;
    for (int32_t position = end - HASHED_TOKENS; position < end; position++)
        hash = counted_bits(hash, *history_token(history, slot, position));
    return &history->slots[slot].latest[hash % INDEX_ENTRIES];
}

int32_t history_find_repeat(struct history *history, int32_t slot, int32_t length,
                            int32_t least_match) {
    struct slot_history *own = &history->slots[slot];
    if (length <= HASHED_TOKENS)
        return 0;
    for (int32_t end = max_i32(max_i32(own->indexed, HASHED_TOKENS), length - INDEX_REACH);
         end < length; end++)
        *entry_before(history, slot, end) = end;
    own->indexed = length;
    int32_t end = *entry_before(history, slot, length);
    if (end >= length) /* The entry is from rows that were taken back. */
        return 0;
    for (int32_t back = 1; back <= least_match; back++)
        if (back > end || *history_token(history, slot, end - back) !=
                              *history_token(history, slot, length - back))
            return 0;
    return end;
}

bool history_tally(struct history *history, struct device *device, const struct segment *segment,
                   int32_t length) {
    const struct sampling *sampling = &segment->sampling;
    struct slot_history *own = &history->slots[segment->slot];
    bool penalised = sampling->presence_penalty != 0 || sampling->frequency_penalty != 0 ||
                     sampling->repetition_penalty != 0;
    /* Every chat has biases. Without penalties, its tallies are uploaded only once. */
    if (!penalised && (!own->biased || own->tallied > 0))
        return own->biased;
    struct tally *on_device = history->device_tallies + (size_t)segment->slot * history->vocabulary;
    bool whole = own->tallied == 0 || length - own->tallied > 1 + MAX_DRAFTS;
    for (; own->tallied < length; own->tallied++) {
        int32_t token = vocabulary_token(history->sharding,
                                         *history_token(history, segment->slot, own->tallied));
        if (own->tallied < segment->prompt_tokens)
            own->tallies[token].in_prompt = 1;
        else
            own->tallies[token].generated++;
        if (!whole)
            device->ops->upload(device, &on_device[token], &own->tallies[token], sizeof *on_device);
    }
    if (whole)
        device->ops->upload(device, on_device, own->tallies,
                            history->vocabulary * sizeof *on_device);
    return true;
}
