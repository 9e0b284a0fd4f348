#include "coordinator/text/chat/call_arguments.h"

#include <stdlib.h>
#include <string.h>

#include "coordinator/text/json/json_parse.h"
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

void arguments_begin(struct call_arguments *arguments, const struct tool *tool) {
    arguments_free(arguments);
    *arguments = (struct call_arguments){
        .tool = tool,
        .call = {.schema = tool != NULL ? tool->schema : NULL, .budget = SCHEMA_VISITS_PER_CALL}};
}

void arguments_begin_value(struct call_arguments *arguments) {
    if (!names_parameter(arguments->call.schema, &arguments->key))
        trim(&arguments->key);
    struct argument_types types = argument_types(&arguments->call, &arguments->key, NULL);
    bool must_wait = arguments->written < arguments->call.count;
    arguments->types = must_wait ? VALUE_ANY : types.allowed;
}

static void put_key(const struct call_arguments *arguments, const struct buffer *key,
                    struct buffer *out) {
    buffer_append_text(out, arguments->written == 0 ? "{\"" : ", \"");
    put_escaped(out, key->bytes, key->length);
    buffer_append_text(out, "\": ");
}

void arguments_push(struct call_arguments *arguments, const struct buffer *text,
                    struct buffer *out) {
    struct buffer *value = &arguments->value;
    buffer_append_buffer(is_freeform(arguments) ? out : value, text);
    bool past_null =
        arguments->types == (VALUE_STRING | VALUE_NULL) && value->length > strlen("null");
    if (value->length == 0 || (arguments->types != VALUE_STRING && !past_null))
        return;
    if (arguments->passed_bytes == 0) {
        put_key(arguments, &arguments->key, out);
        buffer_append_text(out, "\"");
    }
    put_escaped(out, value->bytes + arguments->passed_bytes,
                value->length - arguments->passed_bytes);
    arguments->passed_bytes = value->length;
}

/* Returns the text as JSON, or as one of Python's three constants, or else NULL. A quoted string is
 * left out: its quotes are part of the value. */
static json_t *read_value(const struct buffer *text) {
    if (buffer_is(text, "True") || buffer_is(text, "False"))
        return json_boolean(buffer_is(text, "True"));
    if (buffer_is(text, "None"))
        return json_null();
    json_t *value;
    json_parse(text->bytes, text->length, &value);
    if (!json_is_string(value))
        return value;
    json_decref(value);
    return NULL;
}

/* Where a string is allowed, a plain value takes another type only if that would be written back as
 * the same text: "1.10" and " 7" stay strings. A strict tool's grammar has let through no string
 * that reads as a number of an allowed type. */
static bool is_typed(const struct written_argument *argument, unsigned types, bool strict) {
    if (argument->json == NULL || (types & VALUE_STRING) == 0)
        return argument->json != NULL;
    unsigned type = value_type_of(argument->json) & types;
    if (type == 0 || (type & (VALUE_ARRAY | VALUE_OBJECT)) != 0 ||
        (strict && (type & (VALUE_INTEGER | VALUE_REAL)) != 0))
        return type != 0;
    struct buffer respelt = {0};
    put_template_json(&respelt, argument->json);
    bool same = buffer_equals(&respelt, &argument->text);
    buffer_free(&respelt);
    return same;
}

static void put_decided_arguments(struct call_arguments *arguments, struct buffer *out) {
    for (; arguments->written < arguments->call.count; arguments->written++) {
        const struct written_argument *argument = &arguments->call.arguments[arguments->written];
        struct argument_types types = argument_types(&arguments->call, &argument->key, argument);
        if (types.undecided && argument->json != NULL)
            return;
        put_key(arguments, &argument->key, out);
        if (is_typed(argument, types.allowed, arguments->tool != NULL && arguments->tool->strict)) {
            put_template_json(out, argument->json);
        } else {
            buffer_append_text(out, "\"");
            put_escaped(out, argument->text.bytes, argument->text.length);
            buffer_append_text(out, "\"");
        }
    }
}

void arguments_end_value(struct call_arguments *arguments, struct buffer *out) {
    if (is_freeform(arguments))
        return;
    struct written_call *call = &arguments->call;
    bool was_passed = arguments->passed_bytes > 0;
    call->arguments = grow_list(call->arguments, call->count, sizeof *call->arguments);
    call->arguments[call->count++] = (struct written_argument){
        arguments->key, arguments->value, was_passed ? NULL : read_value(&arguments->value)};
    arguments->key = arguments->value = (struct buffer){0};
    arguments->passed_bytes = 0;
    if (was_passed) {
        buffer_append_text(out, "\"");
        arguments->written++;
    }
    put_decided_arguments(arguments, out);
}

void arguments_end(struct call_arguments *arguments, struct buffer *out) {
    arguments->call.complete = true;
    put_decided_arguments(arguments, out);
    if (!is_freeform(arguments))
        buffer_append_text(out, arguments->written == 0 ? "{}" : "}");
}

void arguments_cut_off(const struct call_arguments *arguments, struct buffer *out) {
    if (!is_freeform(arguments) && arguments->written == 0 && arguments->passed_bytes == 0)
        buffer_append_text(out, "{");
}

void arguments_free(struct call_arguments *arguments) {
    for (int32_t i = 0; i < arguments->call.count; i++) {
        buffer_free(&arguments->call.arguments[i].key);
        buffer_free(&arguments->call.arguments[i].text);
        json_decref(arguments->call.arguments[i].json);
    }
    free(arguments->call.arguments);
    buffer_free(&arguments->key);
    buffer_free(&arguments->value);
}
