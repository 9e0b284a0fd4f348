/* This file reads the body of POST /v1/responses. */
#include <string.h>

#include "coordinator/api/request_fields.h"
#include "coordinator/api/responses_tools.h"
#include "coordinator/text/json/json_text.h"
#include "coordinator/text/json/template_json.h"

static const struct unbuilt_field UNBUILT[] = {
    {"background", "[false]"}, {"prompt", "[]"}, {"n", "[1]"}, {"prompt_logprobs", "[]"}, {0}};
static const struct unbuilt_field STORED[] = {
    {"previous_response_id", "[\"\"]"}, {"conversation", "[]"}, {0}};

static struct status read_chosen_name(struct fields *choice, void *name) {
    const char *type = field_word(choice, "type");
    if (!is_one_of(type, "function custom"))
        return status_error(STATUS_UNSUPPORTED, "type '%.40s' is not supported", type);
    append_full_name(name, field_word(choice, "namespace"), field(choice, "name"));
    return status_ok();
}

/* A reply comes back as several items, which make one turn again. */
static struct chat_message *assistant_turn(struct conversation *conversation, bool fresh) {
    struct chat_message *last = last_message(conversation);
    if (last != NULL && last->role == ROLE_ASSISTANT && !fresh)
        return last;
    return add_message(conversation, ROLE_ASSISTANT);
}

static struct status read_message(struct fields *item, struct conversation *conversation) {
    enum role role = role_of(item);
    const struct chat_message *last = last_message(conversation);
    bool fresh = last != NULL && last->content.length > 0 && last->call_count == 0;
    read_content(field(item, "content"), role == ROLE_ASSISTANT
                                             ? assistant_turn(conversation, fresh)
                                             : add_message(conversation, role));
    return check_message(item);
}

static void read_reasoning(struct fields *item, struct conversation *conversation) {
    const struct chat_message *last = last_message(conversation);
    bool fresh = last != NULL && (last->content.length > 0 || last->call_count > 0);
    struct chat_message *message = assistant_turn(conversation, fresh);
    message->has_reasoning = true;
    const json_t *parts =
        field(item, json_array_size(field(item, "content")) > 0 ? "content" : "summary");
    for (size_t i = 0; i < json_array_size(parts); i++)
        append_value(&message->reasoning,
                     field(&(struct fields){.object = json_array_get(parts, i)}, "text"));
}

static bool has_ending(const char *word, const char *ending) {
    return strlen(word) > strlen(ending) &&
           strcmp(word + strlen(word) - strlen(ending), ending) == 0;
}

/* A tool that OpenAI defines, such as tool_search or local_shell, is named by its calls' type. */
static void read_call(struct fields *item, const char *type, struct conversation *conversation) {
    struct tool_call *call = add_call(assistant_turn(conversation, false));
    append_value(&call->id, field(item, "call_id"));
    if (is_one_of(type, "function_call custom_tool_call"))
        append_full_name(&call->name, field_word(item, "namespace"), field(item, "name"));
    else
        buffer_append(&call->name, type, strlen(type) - strlen("_call"));
    const char *details = field(item, "action") != NULL      ? "action"
                          : field(item, "operation") != NULL ? "operation"
                                                             : "arguments";
    if (is_one_of(type, "custom_tool_call"))
        add_text_argument(call, CUSTOM_INPUT_KEY, field(item, "input"));
    else
        read_arguments(field(item, details), call);
}

static void read_result(struct fields *item, struct conversation *conversation) {
    struct chat_message *result = add_message(conversation, ROLE_TOOL);
    append_value(&result->call_id, field(item, "call_id"));
    read_content(field(item, "output"), result);
    struct status found = read_responses_tools(item, conversation, result);
    if (failed(found))
        note_omission(result, "tools", found.message);
}

static struct status read_item(struct fields *item, void *context) {
    struct conversation *conversation = context;
    const char *type = field_word(item, "type");
    if (is_one_of(type, "item_reference"))
        return status_error(STATUS_UNSUPPORTED,
                            "this server stores nothing that an 'item_reference' could name");
    if (*type == '\0' || is_one_of(type, "message"))
        return read_message(item, conversation);
    if (is_one_of(type, "additional_tools"))
        return read_responses_tools(item, conversation, NULL);

    /* A call that a provider's own servers ran has no call_id, and no result follows it. */
    bool is_call = is_one_of(type, "function_call custom_tool_call tool_search_call") ||
                   (has_ending(type, "_call") && field(item, "call_id") != NULL);
    if (is_call)
        read_call(item, type, conversation);
    else if (has_ending(type, "_call_output") || is_one_of(type, "tool_search_output"))
        read_result(item, conversation);
    else if (is_one_of(type, "reasoning"))
        read_reasoning(item, conversation);
    else if (is_one_of(type, "agent_message"))
        read_content(field(item, "content"), add_message(conversation, ROLE_USER));
    else
        note_omission(add_message(conversation, ROLE_SYSTEM), type, "this server cannot read it");
    return status_ok();
}

static bool is_open_reasoning(struct fields *item) {
    return is_one_of(field_word(item, "type"), "reasoning") &&
           is_one_of(field_word(item, "status"), "incomplete in_progress");
}

static struct status read_input(struct fields *body, struct conversation *conversation) {
    TRY(check_system_prompt(body, "instructions"));
    struct chat_message *system = add_message(conversation, ROLE_SYSTEM);
    read_content(field(body, "instructions"), system);
    if (!has_content(system))
        conversation_drop_last_message(conversation);
    const json_t *input = field(body, "input");
    if (json_is_string(input)) {
        read_content(input, add_message(conversation, ROLE_USER));
        return status_ok();
    }
    size_t count = json_array_size(input);
    if (count == 0)
        return status_error(STATUS_INVALID, "input must be a string, or hold at least one item");
    TRY(read_history(body, "input", read_item, conversation));
    if (is_open_reasoning(&(struct fields){.object = json_array_get(input, count - 1)}))
        continue_last_message(conversation);
    return status_ok();
}

static void keep_settings(struct fields *body, struct buffer *settings) {
    static const char *const defaults[][2] = {
        {"instructions", "null"},    {"max_output_tokens", "null"},
        {"metadata", "{}"},          {"parallel_tool_calls", "true"},
        {"temperature", "null"},     {"top_p", "null"},
        {"tool_choice", "\"auto\""}, {"tools", "[]"},
    };
    for (size_t i = 0; i < sizeof defaults / sizeof *defaults; i++) {
        const json_t *given = field(body, defaults[i][0]);
        put_json(settings, "%s:", defaults[i][0]);
        if (given != NULL)
            put_template_json(settings, given);
        else
            buffer_append_text(settings, defaults[i][1]);
        put_json(settings, ",");
    }
}

static bool includes(struct fields *body, const char *word) {
    const json_t *list = field(body, "include");
    for (size_t i = 0; i < json_array_size(list); i++) {
        const char *item = json_string_value(json_array_get(list, i));
        if (item != NULL && strcmp(item, word) == 0)
            return true;
    }
    return false;
}

struct status read_responses_request(struct fields *body, struct api_request *request) {
    struct conversation *conversation = &request->conversation;
    TRY(refuse_unbuilt(body, UNBUILT));
    TRY(status_within(refuse_unbuilt(body, STORED),
                      "this server stores nothing, so input must be the whole history"));
    TRY(read_sampling(body, "max_output_tokens", "stop", request));
    request->logprobs = includes(body, "message.output_text.logprobs");
    TRY(read_alternatives(body, "top_logprobs", request));
    TRY(read_effort(body, conversation));
    TRY(read_responses_tools(body, conversation, NULL));
    TRY(read_input(body, conversation));
    TRY(read_tool_choice(body, read_chosen_name, conversation));
    keep_settings(body, &request->settings);
    return status_ok();
}
