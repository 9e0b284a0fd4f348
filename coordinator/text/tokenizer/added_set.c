#include "coordinator/text/tokenizer/added_set.h"

#include <string.h>

#include "base/alloc.h"

void added_set_add(struct added_set *set, const char *text, int32_t id) {
    size_t length = strlen(text), at = set->count++;
    INVARIANT(length > 0);
    set->tokens = reallocate(set->tokens, set->count, sizeof *set->tokens);
    for (; at > 0 && set->tokens[at - 1].length < length; at--)
        set->tokens[at] = set->tokens[at - 1];
    char *copy = memcpy(allocate(length + 1, 1), text, length + 1);
    set->tokens[at] = (struct added_token){copy, length, id};
    set->is_first_byte[(uint8_t)text[0]] = true;
}

void added_set_free(struct added_set *set) {
    for (size_t i = 0; i < set->count; i++)
        free(set->tokens[i].text);
    free(set->tokens);
}

int32_t added_set_find(const struct added_set *set, const char *text) {
    for (size_t i = 0; i < set->count; i++)
        if (strcmp(set->tokens[i].text, text) == 0)
            return set->tokens[i].id;
    return TOKEN_NONE;
}

static const struct added_token *longest_prefix(const struct added_set *set, const char *text,
                                                size_t length) {
    for (size_t i = 0; i < set->count; i++) {
        const struct added_token *token = &set->tokens[i];
        if (token->length <= length && memcmp(token->text, text, token->length) == 0)
            return token;
    }
    return NULL;
}

const struct added_token *added_set_search(const struct added_set *set, const char *text,
                                           size_t length, size_t *start) {
    for (size_t at = 0; at < length; at++) {
        if (!set->is_first_byte[(uint8_t)text[at]])
            continue;
        const struct added_token *token = longest_prefix(set, text + at, length - at);
        if (token != NULL) {
            *start = at;
            return token;
        }
    }
    *start = length;
    return NULL;
}
