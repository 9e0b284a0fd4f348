#include "coordinator/ops/eval/passage.h"

#include <stdlib.h>

#include "coordinator/ops/eval/filler.h"

struct status passage_encode(const struct tokenizer *tokenizer, const struct buffer *text,
                             bool wants_prefix, struct passage *passage) {
    *passage = (struct passage){0};
    int32_t mask = tokenizer_find(tokenizer, "[gMASK]"), start = tokenizer_find(tokenizer, "<sop>");
    if (wants_prefix && mask != TOKEN_NONE && start != TOKEN_NONE) {
        token_list_append(&passage->tokens, mask);
        token_list_append(&passage->tokens, start);
    }
    passage->prefix_tokens = passage->tokens.count;
    if (text->length == 0)
        return status_ok();
    return tokenizer_encode(tokenizer, text->bytes, text->length, ADDED_TOKENS_AS_TEXT,
                            &passage->tokens);
}

struct passage passage_resized(const struct passage *passage, const struct tokenizer *tokenizer,
                               int32_t length) {
    struct passage resized = {.prefix_tokens = passage->prefix_tokens};
    for (int32_t i = 0; i < passage->tokens.count && i < length; i++)
        token_list_append(&resized.tokens, passage->tokens.ids[i]);
    struct buffer sentence = {0};
    for (uint64_t number = 0; resized.tokens.count < length; number++) {
        sentence.length = 0;
        append_filler_sentence(&sentence, number);
        INVARIANT(!failed(tokenizer_encode(tokenizer, sentence.bytes, sentence.length,
                                           ADDED_TOKENS_AS_TEXT, &resized.tokens)));
    }
    buffer_free(&sentence);
    resized.tokens.count = length;
    return resized;
}

struct token_list passage_window(const struct passage *passage, struct slice scores) {
    const int32_t *ids = passage->tokens.ids;
    int32_t lead = lead_tokens(passage);
    struct token_list prompt = {0};
    for (int32_t i = 0; i < lead; i++)
        token_list_append(&prompt, ids[passage->prefix_tokens > 0 ? i : scores.first]);
    for (int32_t i = 0; i < scores.count; i++)
        token_list_append(&prompt, ids[lead + scores.first + i]);
    return prompt;
}

void passage_free(struct passage *passage) {
    free(passage->tokens.ids);
    *passage = (struct passage){0};
}
