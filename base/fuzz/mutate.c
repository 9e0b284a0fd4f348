/* Blind changes to JSON seldom get past its parser. These mostly keep it well formed. */
#include <string.h>

#include "base/alloc.h"
#include "base/fuzz/fuzz.h"
#include "base/testing.h"

static const char *const VALUES[] = {
    "null",
    "true",
    "false",
    "0",
    "-1",
    "2",
    "1e308",
    "99999999999999999999",
    "\"\"",
    "\"none\"",
    "\"required\"",
    "\"assistant\"",
    "\"\\u0000\\ud800\"",
    "\"</think>\"",
    "[]",
    "{}",
    "[null]",
    "[{}]",
    "[\"a\"]",
    "{\"$ref\":\"#\"}",
    "{\"type\":\"text\",\"text\":\"\"}",
};

struct span {
    size_t at, length;
};

/* Finds the first tag, or value of a key, from a random place on. */
static struct span pick_span(const uint8_t *data, size_t size, uint64_t *seed) {
    size_t at = (size_t)random_below(seed, (int32_t)size + 1);
    while (at < size && data[at] != '<' && (at == 0 || data[at - 1] != ':'))
        at++;
    size_t end = at;
    bool quoted = false;
    for (int32_t depth = 0; end < size;) {
        uint8_t byte = data[end];
        if (!quoted && depth == 0 && end > at && strchr(",]}<", byte) != NULL)
            break;
        quoted ^= byte == '"';
        depth += quoted ? 0 : (byte == '[' || byte == '{') - (byte == ']' || byte == '}');
        end += byte == '\\' && end + 1 < size ? 2 : 1;
    }
    return (struct span){at, end - at};
}

size_t mutate_structure(uint8_t *data, size_t size, size_t most, uint64_t *seed) {
    struct span old = pick_span(data, size, seed), other = pick_span(data, size, seed);
    int32_t kind = random_below(seed, 8);
    if (kind == 0 && size > 0) {
        data[random_below(seed, (int32_t)size)] = (uint8_t)random_below(seed, 256);
        return size;
    }
    const void *value = data + other.at;
    size_t length = kind >= 2 ? other.length : 0;
    if (kind >= 5)
        length = strlen(value = VALUES[random_below(seed, COUNT_OF(VALUES))]);
    size_t new_size = size - old.length + length;
    if (new_size == 0 || new_size > most)
        return size;
    void *copy = duplicate(value, length, 1);
    memmove(data + old.at + length, data + old.at + old.length, size - old.at - old.length);
    memcpy(data + old.at, copy, length);
    free(copy);
    return new_size;
}
