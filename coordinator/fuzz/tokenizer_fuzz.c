/* Text is refused if and only if it is not UTF-8, and its tokens spell it. */
#include <stdlib.h>
#include <string.h>

#include "base/fuzz/fuzz.h"
#include "base/utf8.h"
#include "coordinator/text/tokenizer/tokenizer.h"

static void check_round_trip(const struct tokenizer *tokenizer, const struct buffer *text,
                             enum added_tokens added) {
    struct token_list tokens = {0};
    struct buffer spelt = {0};
    INVARIANT(!failed(tokenizer_encode(tokenizer, text->bytes, text->length, added, &tokens)));
    for (int32_t i = 0; i < tokens.count; i++) {
        struct token token = tokenizer_token(tokenizer, tokens.ids[i]);
        INVARIANT(added == ADDED_TOKENS_RECOGNISED || !token.special);
        buffer_append(&spelt, token.bytes, token.length);
    }
    INVARIANT(buffer_equals(&spelt, text));
    buffer_free(&spelt);
    free(tokens.ids);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static struct tokenizer *tokenizer;
    if (tokenizer == NULL)
        INVARIANT(!failed(tokenizer_load(FUZZ_MODEL, &tokenizer)));
    struct buffer given = {.bytes = (char *)data, .length = size}, valid = {0};
    utf8_repair(given.bytes, size, &valid);
    struct token_list tokens = {0};
    struct status status =
        tokenizer_encode(tokenizer, given.bytes, size, ADDED_TOKENS_RECOGNISED, &tokens);
    INVARIANT(failed(status) != buffer_equals(&given, &valid));
    free(tokens.ids);
    check_round_trip(tokenizer, &valid, ADDED_TOKENS_RECOGNISED);
    check_round_trip(tokenizer, &valid, ADDED_TOKENS_AS_TEXT);
    buffer_free(&valid);
    return 0;
}
