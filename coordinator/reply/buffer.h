#ifndef COORDINATOR_REPLY_BUFFER_H
#define COORDINATOR_REPLY_BUFFER_H

#include <stddef.h>

/* Growable bytes, which may hold NULs and do not end with one. Starts zeroed. */
struct buffer {
    char *bytes;
    size_t length, capacity;
};

void buffer_append(struct buffer *buffer, const char *bytes, size_t length);

/* For short pieces: up to 255 bytes. */
void buffer_printf(struct buffer *buffer, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

void buffer_drop_front(struct buffer *buffer, size_t length);

/* Leaves it empty and usable. */
void buffer_free(struct buffer *buffer);

#endif
