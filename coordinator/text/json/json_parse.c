/* A first pass applies the limits and rewrites what Jansson would refuse. It leaves all judgement
 * of syntax to Jansson. */
#include "coordinator/text/json/json_parse.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/buffer.h"
#include "base/utf8.h"

/* The key starts with a noncharacter, which Unicode sets aside for a program's own use. */
#define BIG_INTEGER_KEY "\xEF\xB7\x90integer"

enum { ESCAPE_BYTES = 6 };

struct rewrite {
    const char *at, *end;
    const char *copied; /* the text before this is in `out` */
    struct buffer out;
};

static void replace(struct rewrite *rewrite, const char *from, size_t length, const char *with) {
    buffer_append(&rewrite->out, rewrite->copied, (size_t)(from - rewrite->copied));
    buffer_append_text(&rewrite->out, with);
    rewrite->copied = from + length;
}

/* The code unit of the \uXXXX at `at`, or -1. */
static long escaped_unit(const char *at, const char *end) {
    if (end - at < ESCAPE_BYTES || at[0] != '\\' || at[1] != 'u')
        return -1;
    char digits[] = {at[2], at[3], at[4], at[5], '\0'};
    return strspn(digits, "0123456789abcdefABCDEF") == 4 ? strtol(digits, NULL, 16) : -1;
}

static bool is_key(const char *closing_quote, const char *end) {
    const char *at = closing_quote + (closing_quote < end);
    while (at < end && isspace((unsigned char)*at))
        at++;
    return at < end && *at == ':';
}

static void pass_string(struct rewrite *rewrite) {
    const char *first = rewrite->at + 1, *last = first;
    while (last < rewrite->end && *last != '"')
        last += *last == '\\' && last + 1 < rewrite->end ? 2 : 1;
    bool key = is_key(last, rewrite->end);
    for (const char *at = first; at < last;) {
        long unit = escaped_unit(at, last);
        if (unit < 0) {
            at += *at == '\\' && at + 1 < last ? 2 : 1;
            continue;
        }
        if ((unit & 0xFC00) == 0xD800 && (escaped_unit(at + ESCAPE_BYTES, last) & ~0x3FF) == 0xDC00)
            at += ESCAPE_BYTES;
        else if ((unit & 0xF800) == 0xD800 || (unit == 0 && key))
            replace(rewrite, at, ESCAPE_BYTES, "\\ufffd");
        at += ESCAPE_BYTES;
    }
    rewrite->at = last + (last < rewrite->end);
}

static void pass_number(struct rewrite *rewrite) {
    const char *first = rewrite->at, *digits = first + (*first == '-'), *at = digits;
    bool whole = true;
    for (; at < rewrite->end && *at != '\0' && strchr("0123456789+-.eE", *at) != NULL; at++)
        whole = whole && isdigit((unsigned char)*at);
    rewrite->at = at;
    const char *most = *first == '-' ? "9223372036854775808" : "9223372036854775807";
    size_t count = (size_t)(at - digits), fit = strlen(most);
    if (whole && count >= fit && *digits != '0' && (count > fit || memcmp(digits, most, fit) > 0)) {
        replace(rewrite, first, 0, "{\"" BIG_INTEGER_KEY "\":\"");
        replace(rewrite, at, 0, "\"}");
    }
}

static struct status pass_text(struct rewrite *rewrite) {
    int64_t depth = 0, values = 1;
    while (rewrite->at < rewrite->end) {
        char byte = *rewrite->at;
        if (byte == '"')
            pass_string(rewrite);
        else if (byte == '-' || isdigit((unsigned char)byte))
            pass_number(rewrite);
        else
            rewrite->at++;
        bool opens = byte == '[' || byte == '{';
        depth += opens - (byte == ']' || byte == '}');
        values += opens || byte == ',';
        if (depth > MAX_JSON_DEPTH)
            return status_error(STATUS_EXHAUSTED, "the JSON is nested more than %d deep",
                                MAX_JSON_DEPTH);
        if (values > MAX_JSON_VALUES)
            return status_error(STATUS_EXHAUSTED, "the JSON holds more than %d values",
                                MAX_JSON_VALUES);
    }
    return status_ok();
}

static struct status load(const char *text, size_t length, json_t **value) {
    /* Jansson would end a number or a word at one, and go on. */
    const char *nul = memchr(text, '\0', length);
    if (nul != NULL)
        return status_error(STATUS_INVALID, "malformed JSON: byte %td is a NUL; JSON must be UTF-8",
                            nul - text);
    json_error_t error;
    *value = json_loadb(text, length, JSON_ALLOW_NUL | JSON_DECODE_ANY, &error);
    if (*value == NULL)
        return status_error(STATUS_INVALID, "malformed JSON at line %d, column %d: %s", error.line,
                            error.column, error.text);
    return status_ok();
}

struct status json_parse(const char *text, size_t length, json_t **value) {
    *value = NULL;
    if (length == 0)
        return status_error(STATUS_INVALID, "expected JSON, but there is nothing");
    const char *start = length >= 3 && memcmp(text, BYTE_ORDER_MARK, 3) == 0 ? text + 3 : text;
    struct rewrite rewrite = {.at = start, .end = text + length, .copied = start};
    struct status status = pass_text(&rewrite);
    if (!failed(status) && rewrite.out.length == 0) {
        status = load(start, (size_t)(rewrite.end - start), value);
    } else if (!failed(status)) {
        replace(&rewrite, rewrite.end, 0, "");
        status = load(rewrite.out.bytes, rewrite.out.length, value);
    }
    buffer_free(&rewrite.out);
    return status;
}

const char *json_big_integer(const json_t *value) {
    const char *text = json_string_value(json_object_get(value, BIG_INTEGER_KEY));
    if (text == NULL || json_object_size(value) != 1)
        return NULL;
    const char *digits = text + (*text == '-');
    bool valid = *digits > '0' && digits[strspn(digits, "0123456789")] == '\0';
    return valid ? text : NULL;
}
