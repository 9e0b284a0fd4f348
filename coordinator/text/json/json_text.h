/* JSON output. Replies that grow with the context are written straight into a buffer, a token at a
 * time, so that no one turn of the event loop has to format a million values. */
#ifndef COORDINATOR_TEXT_JSON_JSON_TEXT_H
#define COORDINATOR_TEXT_JSON_JSON_TEXT_H

#include <stdarg.h>

#include "base/buffer.h"

/* Appends `format` with its single quotes made double, and with:
 *
 *     %d, %ld   an int, an int64_t
 *     %s        a C string as a JSON string, or null for NULL
 *     %p        a struct buffer's bytes as a JSON string */
void put_json(struct buffer *out, const char *format, ...) __attribute__((format(printf, 2, 3)));
void put_json_list(struct buffer *out, const char *format, va_list arguments);

/* Invalid UTF-8 is repaired. Whatever a client might take for the end of a line is escaped. */
void put_string(struct buffer *out, const char *bytes, size_t length);

/* The inside of a string, with only the escapes that JSON demands. */
void put_escaped(struct buffer *out, const char *bytes, size_t length);

/* A finite value, in digits that give back the same float32. */
void put_float(struct buffer *out, float value);

/* Writes a comma unless `list` is empty, and returns it. */
struct buffer *next_item(struct buffer *list);

/* Writes a list made with next_item() as an array, and empties it. */
void put_items(struct buffer *out, struct buffer *list);

#endif
