#include "coordinator/text/tokenizer/tokenizer.h"

#include <string.h>

#include "base/alloc.h"
#include "coordinator/text/tokenizer/tokenizer_tables.h"
#include "coordinator/text/tokenizer/unicode.h"

struct encoding {
    const struct tokenizer *tokenizer;
    struct bpe_scratch scratch;
    struct token_list *tokens;
};

static void make_room(struct token_list *tokens, size_t more) {
    size_t needed = (size_t)tokens->count + more;
    if (needed <= (size_t)tokens->capacity)
        return;
    tokens->capacity = needed <= INT32_MAX / 2 ? 2 * (int32_t)needed : INT32_MAX;
    tokens->ids = reallocate(tokens->ids, (size_t)tokens->capacity, sizeof *tokens->ids);
}

void token_list_append(struct token_list *tokens, int32_t id) {
    make_room(tokens, 1);
    tokens->ids[tokens->count++] = id;
}

/* Returns whether the list is cut, as it must be if `length` more bytes cannot fit its limit. */
static bool cut_before(const struct tokenizer *tokenizer, size_t length,
                       struct token_list *tokens) {
    if (tokens->limit != NULL && !tokens->cut) {
        int64_t room = (int64_t)atomic_load(tokens->limit) - tokens->count;
        tokens->cut = (int64_t)length > room * (int64_t)tokenizer->vocabulary.longest_bytes;
    }
    return tokens->cut;
}

static void encode_piece(void *context, const char *piece, size_t length) {
    struct encoding *encoding = context;
    const struct tokenizer *tokenizer = encoding->tokenizer;
    struct token_list *tokens = encoding->tokens;
    if (cut_before(tokenizer, length, tokens))
        return;
    int32_t whole = tokenizer->ignore_merges
                        ? vocabulary_find(&tokenizer->vocabulary, piece, length)
                        : TOKEN_NONE;
    if (whole != TOKEN_NONE) {
        token_list_append(tokens, whole);
        return;
    }
    make_room(tokens, length);
    tokens->count += bpe_encode(&tokenizer->bpe, &encoding->scratch, piece, (int32_t)length,
                                tokens->ids + tokens->count);
}

typedef void text_encoder(struct encoding *encoding, const char *text, size_t length);

static void encode_around(struct encoding *encoding, const struct added_set *added,
                          text_encoder *encode_between, const char *text, size_t length) {
    for (size_t at = 0; at < length;) {
        size_t gap;
        const struct added_token *token = added_set_search(added, text + at, length - at, &gap);
        if (gap > 0)
            encode_between(encoding, text + at, gap);
        if (token == NULL)
            break;
        token_list_append(encoding->tokens, token->id);
        at += gap + token->length;
    }
}

static void encode_plain(struct encoding *encoding, const char *text, size_t length) {
    splitter_split(encoding->tokenizer->splitter, text, length, encode_piece, encoding);
}

static void encode_normalized(struct encoding *encoding, const char *text, size_t length) {
    encode_around(encoding, &encoding->tokenizer->added_normalized, encode_plain, text, length);
}

struct status tokenizer_encode(const struct tokenizer *tokenizer, const char *text, size_t length,
                               enum added_tokens added, struct token_list *tokens) {
    if (length > MAX_TEXT_BYTES)
        return status_error(STATUS_EXHAUSTED, "the text has %zu bytes; the limit is %d", length,
                            MAX_TEXT_BYTES);
    if (length > (size_t)(INT32_MAX - tokens->count))
        return status_error(STATUS_EXHAUSTED, "the text has too many tokens");
    size_t valid = utf8_valid_length(text, length);
    if (valid < length)
        return status_error(STATUS_INVALID, "the text is not valid UTF-8 at byte %zu", valid);

    if (cut_before(tokenizer, length, tokens))
        return status_ok();
    struct encoding encoding = {.tokenizer = tokenizer, .tokens = tokens};
    if (added == ADDED_TOKENS_RECOGNISED)
        encode_around(&encoding, &tokenizer->added, encode_normalized, text, length);
    else
        encode_plain(&encoding, text, length);
    bpe_scratch_free(&encoding.scratch);
    return status_ok();
}

int32_t tokenizer_count(const struct tokenizer *tokenizer) {
    return tokenizer->vocabulary.count;
}

struct token tokenizer_token(const struct tokenizer *tokenizer, int32_t id) {
    INVARIANT(id >= 0 && id < tokenizer->vocabulary.count);
    return tokenizer->vocabulary.tokens[id];
}

int32_t tokenizer_find(const struct tokenizer *tokenizer, const char *text) {
    int32_t id = added_set_find(&tokenizer->added, text);
    if (id == TOKEN_NONE)
        id = added_set_find(&tokenizer->added_normalized, text);
    if (id == TOKEN_NONE)
        id = vocabulary_find(&tokenizer->vocabulary, text, strlen(text));
    return id;
}
