#include "coordinator/text/grammar/lark.h"

#include <string.h>

static bool is_control(char byte) {
    return (unsigned char)byte < ' ' || byte == '\x7F';
}

void put_lark_literal(struct buffer *out, const char *bytes, size_t length) {
    buffer_append_text(out, "\"");
    for (size_t i = 0; i < length; i++) {
        if (is_control(bytes[i]) || bytes[i] == '"' || bytes[i] == '\\')
            buffer_printf(out, "\\u%04x", (unsigned)bytes[i]);
        else
            buffer_append(out, &bytes[i], 1);
    }
    buffer_append_text(out, "\"");
}

/* These are ASCII in JSON Schema's expressions, and Unicode in the library's. */
static const char *ascii_class(char letter) {
    switch (letter) {
    case 'd':
        return "[0-9]";
    case 'D':
        return "[^0-9]";
    case 'w':
        return "[0-9A-Za-z_]";
    case 'W':
        return "[^0-9A-Za-z_]";
    default:
        return NULL;
    }
}

/* Escapes whatever would end a /.../ early. */
static void put_regex_bytes(struct buffer *out, const char *at, const char *end) {
    for (; at < end; at++) {
        bool escaped = *at == '\\' && at + 1 < end;
        at += escaped;
        if (escaped && ascii_class(*at) != NULL)
            buffer_append_text(out, ascii_class(*at));
        else if (is_control(*at) || *at == '/')
            buffer_printf(out, "\\x%02x", (unsigned)*at);
        else
            buffer_append(out, at - escaped, 1 + (size_t)escaped);
    }
}

void put_lark_regex(struct buffer *out, const json_t *regex) {
    const char *bytes = json_string_value(regex);
    buffer_append_text(out, "/(?:");
    put_regex_bytes(out, bytes, bytes + json_string_length(regex));
    buffer_append_text(out, ")/");
}

/* Finds the next | outside every group and class, and says whether an anchor comes before it. */
static const char *end_of_alternative(const char *at, const char *end, bool *anchored) {
    int groups = 0;
    bool in_class = false;
    for (*anchored = false; at < end && (*at != '|' || groups > 0 || in_class); at++) {
        *anchored = *at == '$' && !in_class;
        if (*at == '\\' && at + 1 < end)
            at++;
        else if (*at == '[' || *at == ']')
            in_class = *at == '[';
        else if (!in_class)
            groups += (*at == '(') - (*at == ')');
    }
    return at;
}

/* The library takes anchors only at the very ends, so each alternative is opened up by itself. */
void put_lark_search(struct buffer *out, const json_t *pattern) {
    const char *at = json_string_value(pattern), *end = at + json_string_length(pattern);
    for (const char *opening = "/"; at <= end; opening = "|") {
        bool anchored_end;
        const char *last = end_of_alternative(at, end, &anchored_end);
        buffer_append_text(out, opening);
        buffer_append_text(out, at < last && *at == '^' ? "" : "(?s:.*)");
        put_regex_bytes(out, at, last);
        buffer_append_text(out, anchored_end ? "" : "(?s:.*)");
        at = last + 1;
    }
    buffer_append_text(out, "/");
}
