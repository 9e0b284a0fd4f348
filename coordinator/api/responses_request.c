/* This file reads the body of POST /v1/responses. */
#include <string.h>

#include "coordinator/api/request_fields.h"
#include "coordinator/text/json/json_text.h"
#include "coordinator/text/json/template_json.h"

static const struct unbuilt_field UNBUILT[] = {
    {"background", "[false]"}, {"prompt", "[]"}, {"n", "[1]"}, {0}};
static const struct unbuilt_field STORED[] = {
    {"previous_response_id", "[\"\"]"}, {"conversation", "[]"}, {0}};
static const struct unbuilt_field UNBUILT_TEXT[] = {{"format", "[{\"type\": \"text\"}]"}, {0}};

/* The one argument of a custom tool. */
static const char INPUT_KEY[] = "input";

/* The model knows a tool of a namespace by both names, joined. */
static struct status read_full_name(struct fields *item, const char *group, struct buffer *name) {
    size_t length = strlen(group);
    buffer_append(name, group, length);
    if (length > 0 && group[length - 1] != '_' && group[length - 1] != '.')
        buffer_append_text(name, "__");
    return required_text(item, "name", name);
}

struct toolbox {
    struct conversation *conversation;
    const char *group;
};

/* A custom tool takes raw text. Its grammar is shown to the model, and not enforced. */
static json_t *custom_parameters(struct fields *item) {
    const json_t *grammar = json_object_get(field(item, "format"), "definition");
    return json_pack("{s:s,s:{s:{s:s,s:s,s:O*}},s:[s]}", "type", "object", "properties", INPUT_KEY,
                     "type", "string", "description", "The tool's whole input, as raw text.",
                     "grammar", grammar, "required", INPUT_KEY);
}

static struct status read_callable(struct fields *item, const struct toolbox *toolbox,
                                   bool custom) {
    struct conversation *conversation = toolbox->conversation;
    struct buffer name = {0};
    json_t *own_parameters = custom ? custom_parameters(item) : NULL;
    struct status status = read_full_name(item, toolbox->group, &name);
    if (!failed(status))
        status = compose_tool(&name, field(item, "description"),
                              custom ? own_parameters : field(item, "parameters"), conversation);
    json_decref(own_parameters);
    buffer_free(&name);
    TRY(status);
    struct tool *tool = &conversation->tools[conversation->tool_count - 1];
    tool->freeform = custom;
    buffer_append_text(&tool->group, toolbox->group);
    return required_text(item, "name", &tool->own_name);
}

/* Tools that OpenAI's servers would run are left out: Codex offers them in every request. */
static struct status read_tool(struct fields *item, void *context) {
    const struct toolbox *toolbox = context;
    const char *type = field_word(item, "type");
    if (is_one_of(type, "namespace"))
        return for_each_object(item, "tools", read_tool,
                               &(struct toolbox){toolbox->conversation, field_word(item, "name")});
    if (*type == '\0' || is_one_of(type, "function custom"))
        return read_callable(item, toolbox, is_one_of(type, "custom"));
    return status_ok();
}

static struct status read_tools(struct fields *fields, struct conversation *conversation) {
    return for_each_object(fields, "tools", read_tool, &(struct toolbox){conversation, ""});
}

static struct status read_chosen_name(struct fields *choice, void *name) {
    const char *type = field_word(choice, "type");
    if (!is_one_of(type, "function custom"))
        return status_error(STATUS_UNSUPPORTED, "type '%.40s' is not supported", type);
    return read_full_name(choice, field_word(choice, "namespace"), name);
}

/* A reply comes back as several items, which make one turn again. */
static struct chat_message *assistant_turn(struct conversation *conversation, bool fresh) {
    struct chat_message *last = last_message(conversation);
    if (last != NULL && last->role == ROLE_ASSISTANT && !fresh)
        return last;
    return add_message(conversation, ROLE_ASSISTANT);
}

static struct status read_message(struct fields *item, struct conversation *conversation) {
    enum role role;
    TRY(read_role(item, &role));
    if (role != ROLE_ASSISTANT && field(item, "content") == NULL)
        return status_error(STATUS_INVALID, "content is missing");
    const struct chat_message *last = last_message(conversation);
    bool fresh = last != NULL && last->content.length > 0 && last->call_count == 0;
    return read_content(item, "content",
                        role == ROLE_ASSISTANT ? assistant_turn(conversation, fresh)
                                               : add_message(conversation, role));
}

static struct status read_thought(struct fields *part, void *reasoning) {
    return required_text(part, "text", reasoning);
}

static struct status read_reasoning(struct fields *item, struct conversation *conversation) {
    const struct chat_message *last = last_message(conversation);
    bool fresh = last != NULL && (last->content.length > 0 || last->call_count > 0);
    struct chat_message *message = assistant_turn(conversation, fresh);
    message->has_reasoning = true;
    const char *name = json_array_size(field(item, "content")) > 0 ? "content" : "summary";
    return for_each_object(item, name, read_thought, &message->reasoning);
}

static struct status read_call(struct fields *item, bool custom,
                               struct conversation *conversation) {
    struct tool_call *call;
    TRY(begin_call(assistant_turn(conversation, false), &call));
    TRY(field_text(item, "call_id", &call->id));
    TRY(read_full_name(item, field_word(item, "namespace"), &call->name));
    if (!custom)
        return read_arguments(item, "arguments", call);
    struct argument *argument = add_argument(call);
    buffer_append_text(&argument->key, INPUT_KEY);
    return field_text(item, "input", &argument->value);
}

static struct status read_item(struct fields *item, void *context) {
    struct conversation *conversation = context;
    const char *type = field_word(item, "type");
    if (*type == '\0' || is_one_of(type, "message"))
        return read_message(item, conversation);
    if (is_one_of(type, "reasoning"))
        return read_reasoning(item, conversation);
    if (is_one_of(type, "function_call custom_tool_call"))
        return read_call(item, is_one_of(type, "custom_tool_call"), conversation);
    if (is_one_of(type, "function_call_output custom_tool_call_output")) {
        struct chat_message *result = add_message(conversation, ROLE_TOOL);
        TRY(field_text(item, "call_id", &result->call_id));
        return read_content(item, "output", result);
    }
    if (is_one_of(type, "additional_tools"))
        return read_tools(item, conversation);
    /* Records of hosted tools, in a history that was begun with another provider. */
    if (is_one_of(type, "web_search_call image_generation_call file_search_call"))
        return status_ok();
    return status_error(STATUS_UNSUPPORTED, "an item of type '%.40s' is not supported", type);
}

static struct status read_input(struct fields *body, struct conversation *conversation) {
    struct chat_message *system = add_message(conversation, ROLE_SYSTEM);
    TRY(read_content(body, "instructions", system));
    if (system->content.length == 0)
        conversation_drop_last_message(conversation);
    const json_t *input = field(body, "input");
    if (json_is_string(input))
        return read_content(body, "input", add_message(conversation, ROLE_USER));
    if (json_array_size(input) == 0)
        return status_error(STATUS_INVALID, "input must be a string, or hold at least one item");
    return for_each_object(body, "input", read_item, conversation);
}

static struct status check_text(struct fields *text, void *context) {
    (void)context;
    return refuse_unbuilt(text, UNBUILT_TEXT);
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
    TRY(with_object(body, "text", check_text, NULL));
    TRY(read_sampling(body, "max_output_tokens", "stop", request));
    request->logprobs = includes(body, "message.output_text.logprobs");
    TRY(read_alternatives(body, "top_logprobs", request));
    TRY(read_effort(body, conversation));
    TRY(read_tools(body, conversation));
    TRY(read_input(body, conversation));
    TRY(read_tool_choice(body, read_chosen_name, conversation));
    keep_settings(body, &request->settings);
    return status_ok();
}
