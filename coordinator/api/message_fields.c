/* One reader takes the insides of all three APIs' messages, as their names do not clash. */
#include <string.h>

#include "coordinator/api/request_fields.h"
#include "coordinator/text/json/json_parse.h"
#include "coordinator/text/json/template_json.h"

#define TEXT_PARTS "text input_text output_text reasoning_text summary_text"
#define IMAGE_PARTS "image image_url input_image"
#define FILE_PARTS "document file input_file audio audio_url input_audio video video_url"

struct status read_role(struct fields *fields, enum role *role) {
    const char *word = field_word(fields, "role");
    if (!is_one_of(word, "system developer user assistant"))
        return status_error(STATUS_INVALID, "role '%.40s' is not one that this API has", word);
    *role = is_one_of(word, "user")        ? ROLE_USER
            : is_one_of(word, "assistant") ? ROLE_ASSISTANT
                                           : ROLE_SYSTEM;
    return status_ok();
}

/* An agent cannot help what its tools return, and a refusal would end its session for good. */
static struct status read_result_part(struct fields *part, const char *type,
                                      struct chat_message *message) {
    if (is_one_of(type, "tool_reference"))
        return required_text(part, field(part, "name") != NULL ? "name" : "tool_name",
                             add_reference(message));
    if (is_one_of(type, IMAGE_PARTS " " FILE_PARTS))
        buffer_printf(&message->content, "[%s omitted: this model reads only text]",
                      is_one_of(type, IMAGE_PARTS) ? "image" : "file");
    else
        put_template_json(&message->content, part->object);
    return status_ok();
}

struct status read_part(struct fields *part, struct chat_message *message) {
    const char *type = field_word(part, "type");
    struct fields source = {.object = field(part, "source")};
    if (is_one_of(type, TEXT_PARTS))
        return required_text(part, "text", &message->content);
    if (is_one_of(type, "document") && is_one_of(field_word(&source, "type"), "text"))
        return status_within(required_text(&source, "data", &message->content), "source");
    if (message->role == ROLE_TOOL)
        return read_result_part(part, type, message);
    if (message->role == ROLE_ASSISTANT && is_one_of(type, "refusal"))
        return required_text(part, "refusal", &message->content);
    if (message->role == ROLE_ASSISTANT && is_one_of(type, "thinking redacted_thinking")) {
        message->has_reasoning = true;
        return field_text(part, "thinking", &message->reasoning);
    }
    if (*type == '\0')
        return status_error(STATUS_INVALID, "type must name the kind of part, such as \"text\"");
    return status_error(STATUS_UNSUPPORTED,
                        "a part of type '%.40s' is not supported here; this server reads only text",
                        type);
}

static struct status read_piece(const json_t *piece, struct chat_message *message) {
    if (json_is_object(piece))
        return read_part(&(struct fields){.object = piece}, message);
    if (json_is_string(piece))
        buffer_append(&message->content, json_string_value(piece), json_string_length(piece));
    else if (message->role == ROLE_TOOL)
        put_template_json(&message->content, piece);
    else
        return status_error(STATUS_INVALID, "expected a string or parts of text");
    return status_ok();
}

/* Whether a tool's array is its data, and not a list of parts. */
static bool is_data(const json_t *array) {
    for (size_t i = 0; i < json_array_size(array); i++) {
        const json_t *item = json_array_get(array, i);
        if (!json_is_string(item) && !json_is_string(json_object_get(item, "type")))
            return true;
    }
    return false;
}

struct status read_content(struct fields *fields, const char *name, struct chat_message *message) {
    const json_t *content = field(fields, name);
    if (content == NULL)
        return status_ok();
    if (!json_is_array(content) || (message->role == ROLE_TOOL && is_data(content)))
        return status_within(read_piece(content, message), "%s", name);
    for (size_t i = 0; i < json_array_size(content); i++)
        TRY(status_within(read_piece(json_array_get(content, i), message), "%s[%zu]", name, i));
    return status_ok();
}

struct status begin_call(struct chat_message *message, struct tool_call **call) {
    if (message->call_count == MAX_CALLS_PER_MESSAGE)
        return status_error(STATUS_EXHAUSTED, "a message has more than %d tool calls",
                            MAX_CALLS_PER_MESSAGE);
    *call = add_call(message);
    return status_ok();
}

static struct status add_arguments(const json_t *object, struct tool_call *call) {
    if (!json_is_object(object))
        return status_error(STATUS_INVALID, "expected a JSON object");
    const char *key;
    json_t *value;
    json_object_foreach((json_t *)object, key, value) {
        struct argument *argument = add_argument(call);
        buffer_append_text(&argument->key, key);
        if (json_is_string(value))
            buffer_append(&argument->value, json_string_value(value), json_string_length(value));
        else
            put_template_json(&argument->value, value);
    }
    return status_ok();
}

/* A call that the token limit cut off comes back as it left: open after or inside a value. */
static struct status parse_arguments(const json_t *string, json_t **object) {
    static const char *const endings[] = {"}", "\"}"};
    struct status status =
        json_parse(json_string_value(string), json_string_length(string), object);
    for (size_t i = 0; *object == NULL && i < sizeof endings / sizeof *endings; i++) {
        struct buffer closed = {0};
        buffer_append(&closed, json_string_value(string), json_string_length(string));
        buffer_append_text(&closed, endings[i]);
        json_parse(closed.bytes, closed.length, object);
        buffer_free(&closed);
    }
    return *object != NULL ? status_ok() : status;
}

struct status read_arguments(struct fields *fields, const char *name, struct tool_call *call) {
    const json_t *given = field(fields, name);
    if (given == NULL || (json_is_string(given) && json_string_length(given) == 0))
        return status_ok();
    json_t *parsed = NULL;
    struct status status = json_is_string(given) ? parse_arguments(given, &parsed) : status_ok();
    if (!failed(status) && !json_is_null(parsed))
        status = add_arguments(parsed != NULL ? parsed : given, call);
    json_decref(parsed);
    return status_within(status, "%s", name);
}
