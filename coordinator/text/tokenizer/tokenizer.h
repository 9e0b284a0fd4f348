/* Byte-level BPE, giving the ids that Hugging Face `tokenizers` gives for the same tokenizer.json.
 * A loaded tokenizer never changes, so any number of threads may use it at once. */
#ifndef COORDINATOR_TEXT_TOKENIZER_TOKENIZER_H
#define COORDINATOR_TEXT_TOKENIZER_TOKENIZER_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/status.h"

enum { TOKEN_NONE = -1, MAX_TEXT_BYTES = 64 << 20 };

struct tokenizer;

/* Reads `model_dir`/tokenizer.json. A setting that would change the ids and is not implemented is
 * refused by its field name. The caller owns `*tokenizer`. */
struct status tokenizer_load(const char *model_dir, struct tokenizer **tokenizer);

/* Accepts NULL. */
void tokenizer_free(struct tokenizer *tokenizer);

/* Every id from 0 to this count - 1 is a token, added tokens included. */
int32_t tokenizer_count(const struct tokenizer *tokenizer);

/* Starts zeroed. Its owner frees `ids`. */
struct token_list {
    int32_t *ids;
    int32_t count, capacity;
    /* Once a text is sure to take the list past this many tokens, tokenizer_encode() sets `cut` and
     * encodes no more. Another thread may lower the limit meanwhile. NULL is no limit. */
    const atomic_int *limit;
    bool cut;
};

void token_list_append(struct token_list *tokens, int32_t id);

enum added_tokens {
    ADDED_TOKENS_RECOGNISED, /* "<|user|>" is one token */
    ADDED_TOKENS_AS_TEXT,    /* it is spelt out like any other text */
};

/* Appends the tokens of `text`, which may hold NULs, in O(n log n) time. Invalid UTF-8 is refused
 * with its byte offset, as is text over MAX_TEXT_BYTES. A failure appends nothing. */
struct status tokenizer_encode(const struct tokenizer *tokenizer, const char *text, size_t length,
                               enum added_tokens added, struct token_list *tokens);

struct token {
    const char *bytes; /* borrowed, with no closing NUL; may hold part of a character */
    size_t length;
    bool added;   /* one of tokenizer.json's added_tokens, as every special one is */
    bool special; /* a marker, left out of text that a user reads */
};

/* `id` must be below tokenizer_count(). */
struct token tokenizer_token(const struct tokenizer *tokenizer, int32_t id);

/* The one token whose bytes are `text`, an added token before any other; else TOKEN_NONE. */
int32_t tokenizer_find(const struct tokenizer *tokenizer, const char *text);

#endif
