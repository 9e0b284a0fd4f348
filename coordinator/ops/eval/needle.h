/* A needle test hides a code in filler, and asks for it in the same chat message. */
#ifndef COORDINATOR_OPS_EVAL_NEEDLE_H
#define COORDINATOR_OPS_EVAL_NEEDLE_H

#include "base/buffer.h"
#include "coordinator/text/tokenizer/tokenizer.h"

enum { LEAST_NEEDLE_LENGTH = 256, NEEDLE_REPLY_TOKENS = 64, CODE_DIGITS = 6 };

struct needle {
    int32_t length; /* The prompt and NEEDLE_REPLY_TOKENS together fit this many tokens. */
    int32_t depth;  /* This percentage of the filler comes before the code. */
    char code[CODE_DIGITS + 1];
    struct token_list prompt;
    struct buffer reply;
};

/* Makes the code and the prompt, which depend on the length and depth alone. The caller frees the
 * needle whatever the outcome. */
struct status needle_create(const struct tokenizer *tokenizer, int32_t length, int32_t depth,
                            struct needle *needle);

/* Whether the reply has the code, with no other digit next to it. */
bool needle_was_found(const struct needle *needle);

void needle_free(struct needle *needle);

#endif
