/* Added tokens, which are cut out of the text before it is split. */
#ifndef COORDINATOR_TEXT_TOKENIZER_ADDED_SET_H
#define COORDINATOR_TEXT_TOKENIZER_ADDED_SET_H

#include "coordinator/text/tokenizer/tokenizer.h"

struct added_token {
    char *text;
    size_t length;
    int32_t id;
};

/* Starts zeroed. */
struct added_set {
    struct added_token *tokens; /* longest first */
    size_t count;
    bool is_first_byte[256];
};

/* Copies `text`, which is not empty. */
void added_set_add(struct added_set *set, const char *text, int32_t id);

void added_set_free(struct added_set *set);

/* TOKEN_NONE if no token is exactly `text`. */
int32_t added_set_find(const struct added_set *set, const char *text);

/* The longest of the tokens that start earliest in `text`, or NULL. `*start` is the length of the
 * text before it. */
const struct added_token *added_set_search(const struct added_set *set, const char *text,
                                           size_t length, size_t *start);

#endif
