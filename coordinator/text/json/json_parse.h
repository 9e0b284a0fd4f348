/* JSON as clients write it, which is more than Jansson takes. */
#ifndef COORDINATOR_TEXT_JSON_JSON_PARSE_H
#define COORDINATOR_TEXT_JSON_JSON_PARSE_H

#include <jansson.h>

#include "base/status.h"

enum { MAX_JSON_DEPTH = 128, MAX_JSON_VALUES = 1 << 21 };

/* Skips a byte-order mark. A lone surrogate, or a NUL in a key, becomes U+FFFD; other strings may
 * hold NULs. The caller owns `*value`, which is NULL after a failure. */
struct status json_parse(const char *text, size_t length, json_t **value);

/* An integer past 64 bits is parsed as an object. Returns its digits, or NULL for any other value.
 */
const char *json_big_integer(const json_t *value);

#endif
