/* The value of one argument in GLM's call format, where a string is written as its bare text and
 * any other value as JSON. */
#ifndef COORDINATOR_TEXT_GRAMMAR_ARGUMENT_VALUE_H
#define COORDINATOR_TEXT_GRAMMAR_ARGUMENT_VALUE_H

#include <jansson.h>

#include "base/buffer.h"
#include "base/status.h"

/* Writes the Lark rule `value_NUMBER`, which matches the texts that the reply parser reads as a
 * value that is valid under `schema`. That is a part of `root`, which has passed check_schema().
 * The grammar must define `free_text`. If no value is valid, it writes nothing and clears
 * `*possible`. */
struct status put_value_rule(struct buffer *out, int32_t number, const json_t *root,
                             const json_t *schema, bool *possible);

#endif
