#include "base/utf8.h"

#include <stdbool.h>

/* Returns 0 for a byte that starts no character. */
static int32_t character_bytes(uint8_t first) {
    if (first < 0x80)
        return 1;
    if (first < 0xC2 || first > 0xF4)
        return 0;
    return first < 0xE0 ? 2 : first < 0xF0 ? 3 : 4;
}

/* The second byte's range rules out overlong forms, surrogates and anything past U+10FFFF. */
static bool continues(const struct utf8_decoder *decoder, uint8_t byte) {
    uint8_t first = decoder->held_count == 1 ? decoder->held[0] : 0;
    uint8_t least = first == 0xE0 ? 0xA0 : first == 0xF0 ? 0x90 : 0x80;
    uint8_t most = first == 0xED ? 0x9F : first == 0xF4 ? 0x8F : 0xBF;
    return byte >= least && byte <= most;
}

static void write_character(struct utf8_decoder *decoder, const char *bytes, int32_t length,
                            struct buffer *out) {
    buffer_append(out, bytes, (size_t)length);
    decoder->held_count = 0;
    decoder->characters++;
}

void utf8_finish(struct utf8_decoder *decoder, struct buffer *out) {
    if (decoder->held_count > 0)
        write_character(decoder, "\xEF\xBF\xBD", 3, out);
}

void utf8_push(struct utf8_decoder *decoder, const char *bytes, size_t length, struct buffer *out) {
    for (size_t i = 0; i < length; i++) {
        uint8_t byte = (uint8_t)bytes[i];
        if (!continues(decoder, byte))
            utf8_finish(decoder, out);
        decoder->held[decoder->held_count++] = byte;
        int32_t needed = character_bytes(decoder->held[0]);
        if (needed == 0)
            utf8_finish(decoder, out);
        else if (decoder->held_count == needed)
            write_character(decoder, (const char *)decoder->held, needed, out);
    }
}

void utf8_repair(const char *bytes, size_t length, struct buffer *out) {
    struct utf8_decoder decoder = {0};
    utf8_push(&decoder, bytes, length, out);
    utf8_finish(&decoder, out);
}
