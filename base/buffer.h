#ifndef BASE_BUFFER_H
#define BASE_BUFFER_H

#include <stdbool.h>
#include <stddef.h>

/* A buffer holds growable bytes, which may include NULs and do not end with one. It starts
 * zeroed. */
struct buffer {
    char *bytes;
    size_t length, capacity;
};

void buffer_append(struct buffer *buffer, const char *bytes, size_t length);

void buffer_append_text(struct buffer *buffer, const char *text);
void buffer_append_buffer(struct buffer *buffer, const struct buffer *other);

bool buffer_equals(const struct buffer *a, const struct buffer *b);
bool buffer_is(const struct buffer *buffer, const char *text);

/* The formatted text may have at most 255 bytes. */
void buffer_printf(struct buffer *buffer, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

void buffer_drop_front(struct buffer *buffer, size_t length);

/* The buffer is then empty, and can be used again. */
void buffer_free(struct buffer *buffer);

#endif
