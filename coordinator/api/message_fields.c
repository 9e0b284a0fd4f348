/* One reader takes the insides of all three APIs' messages, as their names do not clash.
 *
 * A client sends its whole history with every turn, so to refuse anything in it would end the
 * conversation for good. What cannot be read becomes a line that says what was left out. */
#include <string.h>

#include "coordinator/api/request_fields.h"
#include "coordinator/text/json/json_parse.h"
#include "coordinator/text/json/template_json.h"

#define TEXT_PARTS "text input_text output_text reasoning_text summary_text"
#define IMAGE_PARTS "image image_url input_image computer_screenshot"
#define VIDEO_PARTS "video video_url"
#define FILE_PARTS "document file input_file audio audio_url input_audio"

/* Arguments that are not a JSON object are shown as they are, under this key. */
static const char RAW_ARGUMENTS_KEY[] = "arguments";

void put_omission(struct buffer *text, const char *what, const char *why) {
    /* Either may quote the request, cut inside a character. */
    struct status line = status_error(STATUS_UNSUPPORTED, "[%.60s omitted: %.400s]", what, why);
    utf8_repair(line.message, strlen(line.message), text);
}

void note_omission(struct chat_message *message, const char *what, const char *why) {
    put_omission(&message->content, what, why);
}

void append_value(struct buffer *text, const json_t *value) {
    if (json_is_string(value))
        buffer_append(text, json_string_value(value), json_string_length(value));
    else if (value != NULL)
        put_template_json(text, value);
}

struct status read_history(struct fields *body, const char *name, object_reader *read,
                           struct conversation *conversation) {
    const json_t *items = field(body, name);
    if (items != NULL && !json_is_array(items))
        return status_error(STATUS_INVALID, "%s must be an array", name);
    for (size_t i = 0; i < json_array_size(items); i++) {
        struct fields item = {.object = json_array_get(items, i)};
        int32_t messages_before = conversation->message_count;
        struct status status = json_is_object(item.object)
                                   ? read(&item, conversation)
                                   : status_error(STATUS_INVALID, "it must be an object");
        for (int32_t added = messages_before; added < conversation->message_count; added++)
            conversation->messages[added].item = (int32_t)i;
        if (!failed(status))
            continue;
        if (i + 1 == json_array_size(items))
            return status_within(status, "%s[%zu]", name, i);
        if (conversation->message_count == messages_before)
            add_message(conversation, ROLE_SYSTEM);
        note_omission(last_message(conversation), "part of the history", status.message);
    }
    return status_ok();
}

enum role role_of(struct fields *message) {
    const char *word = field_word(message, "role");
    if (is_one_of(word, "system developer"))
        return ROLE_SYSTEM;
    return is_one_of(word, "assistant") ? ROLE_ASSISTANT : ROLE_USER;
}

struct status check_message(struct fields *message) {
    const char *word = field_word(message, "role");
    if (!is_one_of(word, "system developer user assistant"))
        return status_error(STATUS_INVALID, "role '%.40s' is not one that this API has", word);
    const json_t *content = field(message, "content");
    if (content == NULL && role_of(message) != ROLE_ASSISTANT)
        return status_error(STATUS_INVALID, "content is missing");
    if (json_is_number(content) || json_is_boolean(content))
        return status_error(STATUS_INVALID, "content: expected a string or parts of text");
    return status_ok();
}

/* Returns the field that holds a part's text, or more parts, if it has one. */
static const json_t *readable_content(struct fields *part, const char *type) {
    struct fields source = {.object = field(part, "source")};
    if (is_one_of(type, "document"))
        return field(&source, is_one_of(field_word(&source, "type"), "text") ? "data" : "content");
    if (is_one_of(type, "search_result compaction"))
        return field(part, "content");
    /* Codex's agents write to each other in such parts, which only OpenAI's servers encrypt. */
    if (is_one_of(type, "refusal encrypted_content"))
        return field(part, is_one_of(type, "refusal") ? "refusal" : "encrypted_content");
    return is_one_of(type, TEXT_PARTS) ? field(part, "text") : NULL;
}

/* The model writes only text, so its own turns can have nothing else. */
static void attach(const json_t *part, const char *type, struct chat_message *message) {
    enum attachment_kind kind = is_one_of(type, IMAGE_PARTS)   ? ATTACHMENT_IMAGE
                                : is_one_of(type, VIDEO_PARTS) ? ATTACHMENT_VIDEO
                                                               : ATTACHMENT_FILE;
    if (message->role == ROLE_ASSISTANT)
        note_omission(message, kind == ATTACHMENT_IMAGE ? "image" : "file", READS_ONLY_TEXT);
    else
        add_attachment(message, kind)->part = part;
}

void read_part(const json_t *value, struct chat_message *message) {
    struct fields part = {.object = value};
    const char *type = field_word(&part, "type");
    const json_t *content = readable_content(&part, type);
    if (!json_is_object(value)) {
        append_value(&message->content, json_is_null(value) ? NULL : value);
    } else if (content != NULL) {
        read_content(content, message);
    } else if (is_one_of(type, IMAGE_PARTS " " VIDEO_PARTS " " FILE_PARTS)) {
        attach(value, type, message);
    } else if (message->role == ROLE_TOOL && is_one_of(type, "tool_reference")) {
        append_value(add_reference(message),
                     field(&part, field(&part, "name") != NULL ? "name" : "tool_name"));
    } else if (message->role == ROLE_TOOL) {
        put_template_json(&message->content, value);
    } else if (message->role == ROLE_ASSISTANT && is_one_of(type, "thinking redacted_thinking")) {
        message->has_reasoning = true;
        append_value(&message->reasoning, field(&part, "thinking"));
    } else if (json_is_string(field(&part, "text"))) {
        append_value(&message->content, field(&part, "text"));
    } else {
        note_omission(message, *type != '\0' ? type : "part", "this server cannot read it");
    }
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

void read_content(const json_t *content, struct chat_message *message) {
    if (!json_is_array(content) || (message->role == ROLE_TOOL && is_data(content))) {
        read_part(content, message);
        return;
    }
    for (size_t i = 0; i < json_array_size(content); i++)
        read_part(json_array_get(content, i), message);
}

static struct status check_system_part(struct fields *part) {
    if (is_one_of(field_word(part, "type"), TEXT_PARTS) && !json_is_string(field(part, "text")))
        return status_error(STATUS_INVALID, "text must be a string");
    return status_ok();
}

struct status check_system_prompt(struct fields *body, const char *name) {
    const json_t *prompt = field(body, name);
    if (json_is_number(prompt) || json_is_boolean(prompt))
        return status_error(STATUS_INVALID, "%s: expected a string or parts of text", name);
    for (size_t i = 0; i < json_array_size(prompt); i++)
        TRY(status_within(check_system_part(&(struct fields){.object = json_array_get(prompt, i)}),
                          "%s[%zu]", name, i));
    return status_ok();
}

void add_text_argument(struct tool_call *call, const char *key, const json_t *value) {
    struct argument *argument = add_argument(call);
    buffer_append_text(&argument->key, key);
    append_value(&argument->value, value);
}

/* A call that was cut off comes back as it left: open after or inside a value. */
static json_t *parse_arguments(const json_t *string) {
    static const char *const endings[] = {"", "}", "\"}"};
    json_t *parsed = NULL;
    for (size_t i = 0; parsed == NULL && i < sizeof endings / sizeof *endings; i++) {
        struct buffer closed = {0};
        append_value(&closed, string);
        buffer_append_text(&closed, endings[i]);
        json_parse(closed.bytes, closed.length, &parsed);
        buffer_free(&closed);
    }
    return parsed;
}

void read_arguments(const json_t *given, struct tool_call *call) {
    if (given == NULL || (json_is_string(given) && json_string_length(given) == 0))
        return;
    json_t *parsed = json_is_string(given) ? parse_arguments(given) : NULL, *value;
    const json_t *object = parsed != NULL ? parsed : given;
    const char *key;
    if (json_is_object(object) && json_big_integer(object) == NULL) {
        json_object_foreach((json_t *)object, key, value) add_text_argument(call, key, value);
    } else if (!json_is_null(object)) {
        add_text_argument(call, RAW_ARGUMENTS_KEY, given);
    }
    json_decref(parsed);
}
