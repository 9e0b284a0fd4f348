#include "coordinator/text/tokenizer/unicode.h"

#include <stdbool.h>

struct code_range {
    uint32_t first, last;
};

#include "coordinator/text/tokenizer/unicode_ranges.inc"

size_t utf8_decode(const char *text, size_t length, uint32_t *code_point) {
    static const uint32_t least_of_length[] = {0, 0, 0x80, 0x800, 0x10000};
    const uint8_t *bytes = (const uint8_t *)text;
    if (bytes[0] < 0x80) {
        *code_point = bytes[0];
        return 1;
    }
    size_t used = bytes[0] >= 0xF0 ? 4 : bytes[0] >= 0xE0 ? 3 : 2;
    if (bytes[0] < 0xC0 || bytes[0] >= 0xF8 || used > length)
        return 0;
    uint32_t value = bytes[0] & (0x7FU >> used);
    for (size_t i = 1; i < used; i++) {
        if ((bytes[i] & 0xC0) != 0x80)
            return 0;
        value = value << 6 | (bytes[i] & 0x3FU);
    }
    if (value < least_of_length[used] || value > 0x10FFFF || (value >= 0xD800 && value < 0xE000))
        return 0;
    *code_point = value;
    return used;
}

size_t utf8_valid_length(const char *text, size_t length) {
    size_t valid = 0;
    while (valid < length) {
        uint32_t code_point;
        size_t used = utf8_decode(text + valid, length - valid, &code_point);
        if (used == 0)
            break;
        valid += used;
    }
    return valid;
}

static bool in_ranges(uint32_t code_point, const struct code_range *ranges, size_t count) {
    while (count > 1) {
        size_t half = count / 2;
        ranges += ranges[half].first <= code_point ? half : 0;
        count -= half;
    }
    return ranges->first <= code_point && code_point <= ranges->last;
}

enum character_class unicode_class(uint32_t code_point) {
    if (in_ranges(code_point, LETTER_RANGES, sizeof LETTER_RANGES / sizeof *LETTER_RANGES))
        return CHARACTER_LETTER;
    if (in_ranges(code_point, NUMBER_RANGES, sizeof NUMBER_RANGES / sizeof *NUMBER_RANGES))
        return CHARACTER_NUMBER;
    if (in_ranges(code_point, SPACE_RANGES, sizeof SPACE_RANGES / sizeof *SPACE_RANGES))
        return CHARACTER_SPACE;
    return CHARACTER_OTHER;
}
