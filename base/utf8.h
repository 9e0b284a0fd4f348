/* These functions turn bytes into valid UTF-8, the same however they are cut. Each maximal
 * ill-formed part becomes U+FFFD, as Unicode recommends and as Python and Rust do. */
#ifndef BASE_UTF8_H
#define BASE_UTF8_H

#include <stdint.h>

#include "base/buffer.h"

#define BYTE_ORDER_MARK "\xEF\xBB\xBF"

/* This state starts zeroed. */
struct utf8_decoder {
    uint8_t held[4]; /* These bytes begin a character that is not yet whole. */
    int32_t held_count;
    int64_t characters; /* This many have been written so far. */
};

void utf8_push(struct utf8_decoder *decoder, const char *bytes, size_t length, struct buffer *out);

/* Call this when no more bytes will come. */
void utf8_finish(struct utf8_decoder *decoder, struct buffer *out);

/* Does both for a text that is already whole. */
void utf8_repair(const char *bytes, size_t length, struct buffer *out);

#endif
