#include "coordinator/http/json_text.h"

#include <stdio.h>
#include <string.h>

#include "coordinator/reply/utf8.h"
#include "proto/status.h"

static json_t *repaired(const char *bytes, size_t length) {
    struct buffer valid = {0};
    utf8_repair(bytes, length, &valid);
    json_t *string = json_stringn_nocheck(valid.length > 0 ? valid.bytes : "", valid.length);
    buffer_free(&valid);
    return string;
}

json_t *json_repaired(const char *text) {
    return repaired(text, strlen(text));
}

static int append_piece(const char *bytes, size_t length, void *out) {
    buffer_append(out, bytes, length);
    return 0;
}

void put_json(struct buffer *out, json_t *value) {
    INVARIANT(json_dump_callback(value, append_piece, out, JSON_COMPACT | JSON_ENCODE_ANY) == 0);
    json_decref(value);
}

void put_string(struct buffer *out, const char *bytes, size_t length) {
    put_json(out, repaired(bytes, length));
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
