/* A reply's bytes in, text that is safe to show out: whole characters, none of which can still turn
 * out to begin a stop string. The text does not depend on how the bytes are cut. */
#ifndef COORDINATOR_TEXT_REPLY_TEXT_H
#define COORDINATOR_TEXT_REPLY_TEXT_H

#include <stdbool.h>

#include "base/utf8.h"

enum { MAX_STOP_STRINGS = 16, MAX_STOP_BYTES = 256 };

struct stop_string {
    char bytes[MAX_STOP_BYTES]; /* valid UTF-8, and not empty */
    size_t length;
};

struct stop_strings {
    struct stop_string items[MAX_STOP_STRINGS];
    int32_t count;
};

/* Starts zeroed but for `stops`. */
struct reply_text {
    const struct stop_strings *stops;
    struct utf8_decoder decoder;
    struct buffer held;
    bool ignores_stops; /* the owner sets this while the reply is too short to end */
    bool stopped;       /* the text ended just before the first stop string to be completed */
    const struct stop_string *match; /* that string */
};

/* Appends what can now be shown to `out`. After the `last` bytes nothing is held back. */
void reply_text_push(struct reply_text *text, const char *bytes, size_t length, bool last,
                     struct buffer *out);

void reply_text_free(struct reply_text *text);

#endif
