#include "coordinator/text/json/template_json.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "coordinator/text/json/json_parse.h"
#include "coordinator/text/json/json_text.h"

enum { SPELLING_BYTES = 32, LEAST_PLAIN_EXPONENT = -4, MOST_PLAIN_EXPONENT = 15 };

/* At a power of two the doubles above lie further apart than those below, so the nearest decimal
 * can miss where the next one up does not. */
static bool spell(char text[SPELLING_BYTES], double value, int digits) {
    snprintf(text, SPELLING_BYTES, "%.*e", digits - 1, value);
    char *last = strchr(text, 'e') - 1;
    if (strtod(text, NULL) != value && *last != '9')
        ++*last;
    return strtod(text, NULL) == value;
}

/* The fewest digits that give the value back, laid out as Python's repr() does. */
static void put_real(struct buffer *out, double value) {
    char text[SPELLING_BYTES];
    int digits = 1;
    while (!spell(text, value, digits))
        digits++;
    int exponent = (int)strtol(strchr(text, 'e') + 1, NULL, 10), decimals = digits - 1 - exponent;
    if (exponent < LEAST_PLAIN_EXPONENT || exponent > MOST_PLAIN_EXPONENT)
        buffer_append_text(out, text);
    else
        buffer_printf(out, "%.*f", decimals > 0 ? decimals : 1, value);
}

static void put_quoted(struct buffer *out, const char *bytes, size_t length) {
    buffer_append_text(out, "\"");
    put_escaped(out, bytes, length);
    buffer_append_text(out, "\"");
}

static void put_array(struct buffer *out, const json_t *array) {
    buffer_append_text(out, "[");
    for (size_t i = 0; i < json_array_size(array); i++) {
        buffer_append_text(out, i > 0 ? ", " : "");
        put_template_json(out, json_array_get(array, i));
    }
    buffer_append_text(out, "]");
}

static void put_object(struct buffer *out, const json_t *object) {
    const char *key, *separator = "";
    json_t *value;
    buffer_append_text(out, "{");
    json_object_foreach((json_t *)object, key, value) {
        buffer_append_text(out, separator);
        put_quoted(out, key, strlen(key));
        buffer_append_text(out, ": ");
        put_template_json(out, value);
        separator = ", ";
    }
    buffer_append_text(out, "}");
}

enum value_type value_type_of(const json_t *value) {
    static const enum value_type types[] = {
        [JSON_OBJECT] = VALUE_OBJECT,   [JSON_ARRAY] = VALUE_ARRAY, [JSON_STRING] = VALUE_STRING,
        [JSON_INTEGER] = VALUE_INTEGER, [JSON_REAL] = VALUE_REAL,   [JSON_TRUE] = VALUE_BOOLEAN,
        [JSON_FALSE] = VALUE_BOOLEAN,   [JSON_NULL] = VALUE_NULL,
    };
    return json_big_integer(value) != NULL ? VALUE_INTEGER : types[json_typeof(value)];
}

void put_template_json(struct buffer *out, const json_t *value) {
    if (json_big_integer(value) != NULL)
        buffer_append_text(out, json_big_integer(value));
    else if (json_is_object(value))
        put_object(out, value);
    else if (json_is_array(value))
        put_array(out, value);
    else if (json_is_string(value))
        put_quoted(out, json_string_value(value), json_string_length(value));
    else if (json_is_integer(value))
        buffer_printf(out, "%" JSON_INTEGER_FORMAT, json_integer_value(value));
    else if (json_is_real(value))
        put_real(out, json_real_value(value));
    else
        buffer_append_text(out, json_is_null(value)   ? "null"
                                : json_is_true(value) ? "true"
                                                      : "false");
}
