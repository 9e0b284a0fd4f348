/* A prompt is the tokens of the text that the model's Jinja template renders, except that
 * markers typed inside a message stay text. */
#ifndef COORDINATOR_TEXT_CHAT_CHAT_FORMAT_H
#define COORDINATOR_TEXT_CHAT_CHAT_FORMAT_H

#include "coordinator/text/chat/conversation.h"
#include "coordinator/text/tokenizer/tokenizer.h"

/* Whether the tokenizer has the markers of a chat without tools. */
bool has_chat_markers(const struct tokenizer *tokenizer);

/* Whether the token begins a turn. */
bool is_role_marker(struct token token);

/* This is the format as a Jinja template, for clients that render prompts themselves. It knows
 * messages of text, and no tools or reasoning. */
extern const char PLAIN_CHAT_TEMPLATE[];

/* Fills two empty lists, which the caller frees whatever the outcome. An image's tokens are its
 * image_token() values. `*preamble_tokens` counts the tokens of the tools and the opening system
 * messages, which other conversations may share. */
struct status encode_conversation(const struct tokenizer *tokenizer,
                                  const struct conversation *conversation,
                                  struct token_list *tokens, struct prompt_images *images,
                                  int32_t *preamble_tokens);

/* Whether `text` is a published template that this format was compared with. */
bool is_known_template(const char *text, size_t length);

#endif
