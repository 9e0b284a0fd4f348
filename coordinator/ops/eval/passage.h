/* A passage is a text as the model reads it: the prefix, if there is one, and then the text's own
 * tokens. Each of those gets a score, but for the first if no prefix comes before it. */
#ifndef COORDINATOR_OPS_EVAL_PASSAGE_H
#define COORDINATOR_OPS_EVAL_PASSAGE_H

#include "base/buffer.h"
#include "base/slice.h"
#include "coordinator/text/tokenizer/tokenizer.h"

/* The model has seen these markers at the start of every prompt. */
#define PREFIX_TEXT "[gMASK]<sop>"

struct passage {
    struct token_list tokens;
    int32_t prefix_tokens;
};

/* This many tokens at the start of a window get no score. */
static inline int32_t lead_tokens(const struct passage *passage) {
    return passage->prefix_tokens > 0 ? passage->prefix_tokens : 1;
}

static inline int32_t scored_tokens(const struct passage *passage) {
    return passage->tokens.count - lead_tokens(passage);
}

/* Returns which of the text's tokens has score `index`, counting them from 1. */
static inline int32_t token_number(const struct passage *passage, int32_t index) {
    return index + 1 + lead_tokens(passage) - passage->prefix_tokens;
}

/* Tokenizes `text`, whose markers stay text, after the prefix if that is wanted and the tokenizer
 * has it. The caller frees the passage whatever the outcome. */
struct status passage_encode(const struct tokenizer *tokenizer, const struct buffer *text,
                             bool wants_prefix, struct passage *passage);

/* Returns a new passage of `length` tokens: the start of this one, and filler if that is short. */
struct passage passage_resized(const struct passage *passage, const struct tokenizer *tokenizer,
                               int32_t length);

/* Returns a new prompt that gives these scores. The prefix leads it, or else the token before. */
struct token_list passage_window(const struct passage *passage, struct slice scores);

void passage_free(struct passage *passage);

#endif
