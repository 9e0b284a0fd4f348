/* A client's JSON schema, as llguidance is given it. */
#ifndef COORDINATOR_TEXT_GRAMMAR_SCHEMA_H
#define COORDINATOR_TEXT_GRAMMAR_SCHEMA_H

#include <jansson.h>

#include "coordinator/text/grammar/grammar.h"

enum json_spacing {
    SPACING_FREE,     /* a space, or a line break and a bounded indent, between any two parts */
    SPACING_TEMPLATE, /* at most a space after a comma or colon, as the chat template writes */
};

/* Fails, naming the keyword, unless all of the schema can be enforced. */
struct status check_schema(struct grammar_compiler *compiler, const json_t *schema);

/* Writes a Lark item that matches JSON which is valid under `schema`. Its references point into
 * `root`, which has passed check_schema() and may be the schema itself. */
void put_schema_item(struct buffer *out, const json_t *root, const json_t *schema,
                     enum json_spacing spacing);

/* Gives what the schema's `$ref` points to within `root`, or NULL. */
const json_t *schema_referent(const json_t *root, const json_t *schema);

/* Says whether `text` is one of the strings in an array, such as `required`. */
bool lists_string(const json_t *array, const char *text);

#endif
