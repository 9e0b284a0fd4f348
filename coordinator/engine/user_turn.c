#include "coordinator/engine/user_turn.h"

#include <string.h>

static const char OPENING[] = "[gMASK]<sop><|system|>Reasoning Effort: Low<|user|>";
static const char CLOSING[] = "<|assistant|><think>";

int32_t reasoning_end_token(const struct tokenizer *tokenizer) {
    static const char *const markers[] = {"[gMASK]",  "<sop>",         "<|system|>",
                                          "<|user|>", "<|assistant|>", "<think>"};
    for (size_t i = 0; i < sizeof markers / sizeof *markers; i++)
        if (tokenizer_find(tokenizer, markers[i]) == TOKEN_NONE)
            return TOKEN_NONE;
    return tokenizer_find(tokenizer, "</think>");
}

struct status encode_user_turn(const struct tokenizer *tokenizer, const char *text,
                               struct token_list *tokens) {
    TRY(tokenizer_encode(tokenizer, OPENING, strlen(OPENING), ADDED_TOKENS_RECOGNISED, tokens));
    TRY(tokenizer_encode(tokenizer, text, strlen(text), ADDED_TOKENS_AS_TEXT, tokens));
    return tokenizer_encode(tokenizer, CLOSING, strlen(CLOSING), ADDED_TOKENS_RECOGNISED, tokens);
}
