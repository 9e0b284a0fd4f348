#include "base/buffer.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/alloc.h"

void buffer_append(struct buffer *buffer, const char *bytes, size_t length) {
    if (length == 0)
        return;
    if (length > buffer->capacity - buffer->length) {
        buffer->capacity = 2 * (buffer->length + length);
        buffer->bytes = reallocate(buffer->bytes, buffer->capacity, 1);
    }
    memcpy(buffer->bytes + buffer->length, bytes, length);
    buffer->length += length;
}

void buffer_append_text(struct buffer *buffer, const char *text) {
    buffer_append(buffer, text, strlen(text));
}

void buffer_append_buffer(struct buffer *buffer, const struct buffer *other) {
    buffer_append(buffer, other->bytes, other->length);
}

bool buffer_equals(const struct buffer *a, const struct buffer *b) {
    return a->length == b->length && (a->length == 0 || memcmp(a->bytes, b->bytes, a->length) == 0);
}

bool buffer_is(const struct buffer *buffer, const char *text) {
    return buffer_equals(buffer, &(struct buffer){.bytes = (char *)text, .length = strlen(text)});
}

void buffer_printf(struct buffer *buffer, const char *format, ...) {
    char piece[256];
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(piece, sizeof piece, format, arguments);
    va_end(arguments);
    INVARIANT(length >= 0 && (size_t)length < sizeof piece);
    buffer_append(buffer, piece, (size_t)length);
}

void buffer_drop_front(struct buffer *buffer, size_t length) {
    INVARIANT(length <= buffer->length);
    buffer->length -= length;
    if (buffer->length > 0)
        memmove(buffer->bytes, buffer->bytes + length, buffer->length);
}

void buffer_free(struct buffer *buffer) {
    free(buffer->bytes);
    *buffer = (struct buffer){0};
}
