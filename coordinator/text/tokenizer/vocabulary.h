/* Each token's bytes by its id, and ids by their bytes. */
#ifndef COORDINATOR_TEXT_TOKENIZER_VOCABULARY_H
#define COORDINATOR_TEXT_TOKENIZER_VOCABULARY_H

#include "coordinator/text/tokenizer/tokenizer.h"

struct vocabulary {
    struct token *tokens; /* by id; `bytes` is NULL until the token is set */
    int32_t count;        /* of tokens set */
    int32_t *slots;       /* a hash table of ids, at most half full */
    size_t slot_mask, capacity;
    size_t longest_bytes; /* of any token */
};

/* Makes room for the ids below `capacity`. */
void vocabulary_init(struct vocabulary *vocabulary, size_t capacity);

/* Accepts a zeroed vocabulary. */
void vocabulary_free(struct vocabulary *vocabulary);

/* Copies `bytes`. Each id is set once. */
void vocabulary_set(struct vocabulary *vocabulary, int32_t id, const char *bytes, size_t length);

/* Lets vocabulary_find() return `id`, which is set. */
void vocabulary_index(struct vocabulary *vocabulary, int32_t id);

/* TOKEN_NONE if no indexed token has these bytes. */
int32_t vocabulary_find(const struct vocabulary *vocabulary, const char *bytes, size_t length);

#endif
