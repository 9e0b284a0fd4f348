/* Writes pieces of a grammar in llguidance's dialect of Lark. A client's text goes through these
 * functions, so that it stays text. */
#ifndef COORDINATOR_TEXT_GRAMMAR_LARK_H
#define COORDINATOR_TEXT_GRAMMAR_LARK_H

#include <jansson.h>

#include "base/buffer.h"

#define LARK_ANY_TEXT "/(?s:.*)/"

/* Writes a terminal that matches exactly these bytes. */
void put_lark_literal(struct buffer *out, const char *bytes, size_t length);

/* Writes a terminal that matches a text if the regular expression matches all of it. */
void put_lark_regex(struct buffer *out, const json_t *regex);

/* Writes a terminal that matches a text as JSON Schema's `pattern` does: anywhere in it, unless
 * the expression is anchored. */
void put_lark_search(struct buffer *out, const json_t *pattern);

#endif
