#include "coordinator/text/reply_text.h"

#include <string.h>

/* Finds the stop string that ends first, the longest if several end together. */
static const struct stop_string *find_stop(const struct reply_text *text, size_t *start) {
    const struct stop_string *first = NULL;
    size_t first_end = SIZE_MAX;
    for (int32_t i = 0; i < text->stops->count; i++) {
        const struct stop_string *stop = &text->stops->items[i];
        const char *match = memmem(text->held.bytes, text->held.length, stop->bytes, stop->length);
        if (match == NULL)
            continue;
        size_t at = (size_t)(match - text->held.bytes), end = at + stop->length;
        if (end < first_end || (end == first_end && at < *start)) {
            first = stop;
            first_end = end;
            *start = at;
        }
    }
    return first;
}

static bool may_begin_stop(const struct reply_text *text, size_t at) {
    size_t rest = text->held.length - at;
    for (int32_t i = 0; i < text->stops->count; i++) {
        const struct stop_string *stop = &text->stops->items[i];
        if (rest < stop->length && memcmp(text->held.bytes + at, stop->bytes, rest) == 0)
            return true;
    }
    return false;
}

void reply_text_push(struct reply_text *text, const char *bytes, size_t length, bool last,
                     struct buffer *out) {
    if (text->stopped)
        return;
    utf8_push(&text->decoder, bytes, length, &text->held);
    if (last)
        utf8_finish(&text->decoder, &text->held);
    if (text->held.length == 0)
        return;

    size_t safe = 0;
    text->match = text->ignores_stops ? NULL : find_stop(text, &safe);
    text->stopped = text->match != NULL;
    while (!text->stopped && safe < text->held.length && (last || !may_begin_stop(text, safe)))
        safe++;
    buffer_append(out, text->held.bytes, safe);
    buffer_drop_front(&text->held, safe);
}

void reply_text_free(struct reply_text *text) {
    buffer_free(&text->held);
}
