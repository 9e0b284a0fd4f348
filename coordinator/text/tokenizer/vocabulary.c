#include "coordinator/text/tokenizer/vocabulary.h"

#include <string.h>
#include <xxhash.h>

#include "base/alloc.h"

void vocabulary_init(struct vocabulary *vocabulary, size_t capacity) {
    size_t slots = 2;
    while (slots < 2 * capacity)
        slots *= 2;
    *vocabulary = (struct vocabulary){
        .tokens = allocate(capacity, sizeof *vocabulary->tokens),
        .slots = allocate(slots, sizeof *vocabulary->slots),
        .slot_mask = slots - 1,
        .capacity = capacity,
    };
    for (size_t slot = 0; slot < slots; slot++)
        vocabulary->slots[slot] = TOKEN_NONE;
}

void vocabulary_free(struct vocabulary *vocabulary) {
    for (size_t id = 0; id < vocabulary->capacity; id++)
        free((char *)vocabulary->tokens[id].bytes);
    free(vocabulary->tokens);
    free(vocabulary->slots);
}

void vocabulary_set(struct vocabulary *vocabulary, int32_t id, const char *bytes, size_t length) {
    INVARIANT((size_t)id < vocabulary->capacity && vocabulary->tokens[id].bytes == NULL);
    vocabulary->tokens[id].bytes = memcpy(allocate(length, 1), bytes, length);
    vocabulary->tokens[id].length = length;
    vocabulary->count++;
    if (length > vocabulary->longest_bytes)
        vocabulary->longest_bytes = length;
}

/* The slot that holds these bytes' token, or the empty one where it belongs. */
static size_t slot_of(const struct vocabulary *vocabulary, const char *bytes, size_t length) {
    size_t slot = XXH3_64bits(bytes, length) & vocabulary->slot_mask;
    for (; vocabulary->slots[slot] != TOKEN_NONE; slot = (slot + 1) & vocabulary->slot_mask) {
        const struct token *token = &vocabulary->tokens[vocabulary->slots[slot]];
        if (token->length == length && memcmp(token->bytes, bytes, length) == 0)
            break;
    }
    return slot;
}

void vocabulary_index(struct vocabulary *vocabulary, int32_t id) {
    const struct token *token = &vocabulary->tokens[id];
    vocabulary->slots[slot_of(vocabulary, token->bytes, token->length)] = id;
}

int32_t vocabulary_find(const struct vocabulary *vocabulary, const char *bytes, size_t length) {
    return vocabulary->slots[slot_of(vocabulary, bytes, length)];
}
