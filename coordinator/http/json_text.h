/* JSON output. Replies that grow with the context are written straight into a buffer, a token at a
 * time, so that no one turn of the event loop has to format a million values. */
#ifndef COORDINATOR_HTTP_JSON_TEXT_H
#define COORDINATOR_HTTP_JSON_TEXT_H

#include <jansson.h>

#include "coordinator/reply/buffer.h"

/* A JSON string from text that need not be valid UTF-8. */
json_t *json_repaired(const char *text);

/* Takes over `value`. */
void put_json(struct buffer *out, json_t *value);

/* Invalid UTF-8 is repaired. */
void put_string(struct buffer *out, const char *bytes, size_t length);

/* A finite value, in digits that give back the same float32. */
void put_float(struct buffer *out, float value);

/* Writes a comma unless `list` is empty, and returns it. */
struct buffer *next_item(struct buffer *list);

#endif
