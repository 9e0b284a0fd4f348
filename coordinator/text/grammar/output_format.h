/* What a client asks a text to look like: a whole reply, or the input of a custom tool. */
#ifndef COORDINATOR_TEXT_GRAMMAR_OUTPUT_FORMAT_H
#define COORDINATOR_TEXT_GRAMMAR_OUTPUT_FORMAT_H

#include <jansson.h>

#include "coordinator/text/grammar/grammar.h"

enum format_kind {
    FORMAT_FREE,
    FORMAT_SCHEMA, /* the source is a JSON schema */
    FORMAT_REGEX,  /* the source is a string */
    FORMAT_CHOICE, /* the source is an array of strings, and is not empty */
    FORMAT_LARK,   /* the source is a string */
};

struct output_format {
    enum format_kind kind;
    json_t *source;
};

/* Writes a Lark item that matches the format, or says why that cannot be enforced. */
struct status put_format_item(struct buffer *out, struct grammar_compiler *compiler,
                              struct output_format format);

#endif
