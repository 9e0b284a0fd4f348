#include "coordinator/text/chat/call_arguments.h"

#include <string.h>

#include "coordinator/text/chat/reply_tags.h"
#include "coordinator/text/json/json_text.h"
#include "coordinator/text/json/template_json.h"

static bool is_freeform(const struct call_arguments *arguments) {
    return arguments->tool != NULL && arguments->tool->freeform;
}

static void trim(struct buffer *text) {
    while (text->length > 0 && is_space_byte(text->bytes[text->length - 1]))
        text->length--;
    size_t first = 0;
    while (first < text->length && is_space_byte(text->bytes[first]))
        first++;
    buffer_drop_front(text, first);
}

void arguments_begin_value(struct call_arguments *arguments) {
    const struct tool *tool = arguments->tool;
    trim(&arguments->key);
    unsigned types = 0;
    for (int32_t i = 0; tool != NULL && i < tool->parameter_count; i++)
        if (buffer_equals(&tool->parameters[i].name, &arguments->key))
            types |= tool->parameters[i].types;
    arguments->types = types != 0 ? types : VALUE_ANY;
}

static void put_key(struct call_arguments *arguments, struct buffer *out) {
    buffer_append_text(out, arguments->count++ == 0 ? "{\"" : ", \"");
    put_escaped(out, arguments->key.bytes, arguments->key.length);
    buffer_append_text(out, "\": ");
}

static void put_waiting_string(struct call_arguments *arguments, struct buffer *out) {
    if (!arguments->in_string) {
        put_key(arguments, out);
        buffer_append_text(out, "\"");
        arguments->in_string = true;
    }
    put_escaped(out, arguments->value.bytes, arguments->value.length);
    arguments->value.length = 0;
}

void arguments_push(struct call_arguments *arguments, const char *bytes, size_t length,
                    struct buffer *out) {
    buffer_append(is_freeform(arguments) ? out : &arguments->value, bytes, length);
    bool past_null =
        arguments->types == (VALUE_STRING | VALUE_NULL) && arguments->value.length > strlen("null");
    if (arguments->value.length > 0 &&
        (arguments->in_string || arguments->types == VALUE_STRING || past_null))
        put_waiting_string(arguments, out);
}

/* Where a string is allowed, a value takes another type only if that would be written back as the
 * same text: "1.10" and " 7" stay strings. */
static bool put_typed(const struct call_arguments *arguments, struct buffer *typed) {
    static const char *const python[][2] = {{"True", "true"}, {"False", "false"}, {"None", "null"}};
    const struct buffer *value = &arguments->value;
    if (arguments->types & VALUE_STRING)
        return respell_json(typed, value, arguments->types & (VALUE_ARRAY | VALUE_OBJECT)) ||
               (respell_json(typed, value, arguments->types & ~VALUE_STRING) &&
                buffer_equals(typed, value));
    for (size_t i = 0; i < sizeof python / sizeof *python; i++) {
        if (value->length == strlen(python[i][0]) &&
            memcmp(value->bytes, python[i][0], value->length) == 0) {
            buffer_append_text(typed, python[i][1]);
            return true;
        }
    }
    return respell_json(typed, value, VALUE_ANY & ~VALUE_STRING);
}

void arguments_end_value(struct call_arguments *arguments, struct buffer *out) {
    struct buffer typed = {0};
    if (!is_freeform(arguments) && !arguments->in_string && put_typed(arguments, &typed)) {
        put_key(arguments, out);
        buffer_append_buffer(out, &typed);
    } else if (!is_freeform(arguments)) {
        put_waiting_string(arguments, out);
        buffer_append_text(out, "\"");
    }
    buffer_free(&typed);
    arguments->key.length = arguments->value.length = 0;
    arguments->in_string = false;
}

void arguments_end(const struct call_arguments *arguments, struct buffer *out) {
    if (!is_freeform(arguments))
        buffer_append_text(out, arguments->count == 0 ? "{}" : "}");
}

void arguments_free(struct call_arguments *arguments) {
    buffer_free(&arguments->key);
    buffer_free(&arguments->value);
}
