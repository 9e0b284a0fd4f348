#include "coordinator/text/json/json_text.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/status.h"
#include "base/utf8.h"

void put_escaped(struct buffer *out, const char *bytes, size_t length) {
    static const char plain[] = "\"\\\b\f\n\r\t", letters[] = "\"\\bfnrt";
    for (size_t i = 0; i < length; i++) {
        const char *known = memchr(plain, bytes[i], sizeof plain - 1);
        if (known != NULL)
            buffer_append(out, (const char[]){'\\', letters[known - plain]}, 2);
        else if ((uint8_t)bytes[i] < ' ')
            buffer_printf(out, "\\u%04x", bytes[i]);
        else
            buffer_append(out, bytes + i, 1);
    }
}

/* Returns the bytes that it took from valid UTF-8. Python's splitlines(), which some readers of
 * event streams use, breaks at U+0085, U+2028 and U+2029. */
static size_t put_next(struct buffer *out, const char *text) {
    if (text[0] == '\xC2' && text[1] == '\x85') {
        buffer_append_text(out, "\\u0085");
        return 2;
    }
    if (text[0] == '\xE2' && text[1] == '\x80' && (text[2] == '\xA8' || text[2] == '\xA9')) {
        buffer_append_text(out, text[2] == '\xA8' ? "\\u2028" : "\\u2029");
        return 3;
    }
    put_escaped(out, text, 1);
    return 1;
}

void put_string(struct buffer *out, const char *bytes, size_t length) {
    struct buffer valid = {0};
    utf8_repair(bytes, length, &valid);
    buffer_append_text(out, "\"");
    for (size_t at = 0; at < valid.length;)
        at += put_next(out, valid.bytes + at);
    buffer_append_text(out, "\"");
    buffer_free(&valid);
}

void put_json_list(struct buffer *out, const char *format, va_list arguments) {
    for (const char *at = format; *at != '\0'; at++) {
        if (*at != '%') {
            buffer_append(out, *at == '\'' ? "\"" : at, 1);
        } else if (*++at == 'd') {
            buffer_printf(out, "%d", va_arg(arguments, int));
        } else if (*at == 's') {
            const char *text = va_arg(arguments, const char *);
            if (text != NULL)
                put_string(out, text, strlen(text));
            else
                buffer_append_text(out, "null");
        } else if (*at == 'p') {
            const struct buffer *text = va_arg(arguments, const struct buffer *);
            put_string(out, text->bytes, text->length);
        } else {
            INVARIANT(at[0] == 'l' && at[1] == 'd');
            buffer_printf(out, "%" PRId64, va_arg(arguments, int64_t));
            at++;
        }
    }
}

void put_json(struct buffer *out, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    put_json_list(out, format, arguments);
    va_end(arguments);
}

void put_float(struct buffer *out, float value) {
    char digits[32];
    snprintf(digits, sizeof digits, "%.9g", value);
    /* Read as an integer, -0 would lose its sign. */
    buffer_printf(out, "%s%s", digits, strpbrk(digits, ".e") != NULL ? "" : ".0");
}

struct buffer *next_item(struct buffer *list) {
    if (list->length > 0)
        buffer_append(list, ",", 1);
    return list;
}

void put_items(struct buffer *out, struct buffer *list) {
    buffer_append_text(out, "[");
    buffer_append_buffer(out, list);
    buffer_append_text(out, "]");
    buffer_free(list);
}
