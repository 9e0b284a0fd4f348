/* GLM's chat format, for a conversation of one user message. */
#ifndef COORDINATOR_ENGINE_USER_TURN_H
#define COORDINATOR_ENGINE_USER_TURN_H

#include "coordinator/text/tokenizer.h"

/* The token that ends a reply's reasoning, or TOKEN_NONE if the tokenizer lacks any of the format's
 * markers. */
int32_t reasoning_end_token(const struct tokenizer *tokenizer);

/* Appends the prompt, up to the opening of the reply's reasoning. Markers in `text` stay text. The
 * tokenizer must have the format's markers. */
struct status encode_user_turn(const struct tokenizer *tokenizer, const char *text,
                               struct token_list *tokens);

#endif
