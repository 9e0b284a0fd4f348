#ifndef COORDINATOR_OPS_LINE_ENDINGS_H
#define COORDINATOR_OPS_LINE_ENDINGS_H

#include "base/buffer.h"

/* Turns CRLF and CR into LF, so that a text reads alike whichever editor saved it. */
static inline void unify_line_endings(struct buffer *text) {
    size_t kept = 0;
    for (size_t at = 0; at < text->length; at++) {
        bool is_return = text->bytes[at] == '\r';
        text->bytes[kept++] = is_return ? '\n' : text->bytes[at];
        at += is_return && at + 1 < text->length && text->bytes[at + 1] == '\n';
    }
    text->length = kept;
}

#endif
