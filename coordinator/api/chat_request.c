/* This file reads the body of POST /v1/chat/completions. */
#include "coordinator/api/request_fields.h"

static const struct unbuilt_field UNBUILT[] = {
    {"functions", "[[]]"},
    {"function_call", "[\"none\", \"auto\"]"},
    {"modalities", "[[\"text\"]]"},
    {"audio", "[]"},
    {"web_search_options", "[]"},
    {"chat_template", "[]"},
    {"documents", "[[]]"},
    {"echo", "[false]"},
    {0},
};

/* A tool or a choice has its details under `function`, or else beside its `type`. */
static struct status with_function(struct fields *item, object_reader *read, void *context) {
    const char *type = field_word(item, "type");
    if (*type != '\0' && !is_one_of(type, "function"))
        return status_error(STATUS_UNSUPPORTED, "type '%.40s' is not supported; use function",
                            type);
    return field(item, "function") != NULL ? with_object(item, "function", read, context)
                                           : read(item, context);
}

/* A call has its details under `function` or `custom`, or else beside its id. */
static struct status read_call(struct fields *item, void *message) {
    const json_t *custom = field(item, "custom"), *function = field(item, "function");
    struct fields details = {.object = custom != NULL     ? custom
                                       : function != NULL ? function
                                                          : item->object};
    struct tool_call *call = add_call(message);
    append_value(&call->id, field(item, "id"));
    append_value(&call->name, field(&details, "name"));
    if (custom != NULL)
        add_text_argument(call, CUSTOM_INPUT_KEY, field(&details, "input"));
    else
        read_arguments(field(&details, "arguments"), call);
    return status_ok();
}

static struct status read_assistant_fields(struct fields *item, struct chat_message *message) {
    const char *name = field(item, "reasoning_content") != NULL ? "reasoning_content" : "reasoning";
    if (json_is_string(field(item, name)) && !message->has_reasoning) {
        message->has_reasoning = true;
        append_value(&message->reasoning, field(item, name));
    }
    TRY(with_object(item, "function_call", read_call, message));
    return for_each_object(item, "tool_calls", read_call, message);
}

static struct status read_message(struct fields *item, void *conversation) {
    bool is_result = is_one_of(field_word(item, "role"), "tool function");
    struct chat_message *message = add_message(conversation, is_result ? ROLE_TOOL : role_of(item));
    read_content(field(item, "content"), message);
    if (is_result) {
        append_value(&message->call_id, field(item, "tool_call_id"));
        return status_ok();
    }
    if (message->role == ROLE_ASSISTANT)
        TRY(read_assistant_fields(item, message));
    return check_message(item);
}

static struct status read_definition(struct fields *function, void *conversation) {
    return define_tool(function, conversation);
}

static struct status read_tool(struct fields *item, void *conversation) {
    return with_function(item, read_definition, conversation);
}

static struct status read_name(struct fields *function, void *name) {
    return required_text(function, "name", name);
}

static struct status read_chosen_name(struct fields *choice, void *name) {
    return with_function(choice, read_name, name);
}

static struct status read_ending(struct fields *body, struct conversation *conversation) {
    bool new_turn = true, continues = false;
    TRY(field_switch(body, "add_generation_prompt", &new_turn));
    TRY(field_switch(body, "continue_final_message", &continues));
    if (continues && last_message(conversation)->role != ROLE_ASSISTANT)
        return status_error(STATUS_INVALID,
                            "continue_final_message needs an assistant's message last");
    conversation->ending = new_turn ? ENDING_NEW_TURN : ENDING_BARE;
    if (continues)
        continue_last_message(conversation);
    return status_ok();
}

struct status read_chat_request(struct fields *body, struct api_request *request) {
    struct conversation *conversation = &request->conversation;
    TRY(refuse_unbuilt(body, UNBUILT));
    bool newer_limit = field(body, "max_completion_tokens") != NULL;
    TRY(read_sampling(body, newer_limit ? "max_completion_tokens" : "max_tokens", "stop", request));
    TRY(read_choices_form(body, request));
    TRY(field_switch(body, "logprobs", &request->logprobs));
    TRY(read_alternatives(body, "top_logprobs", request));
    TRY(read_prompt_logprobs(body, request));
    TRY(read_effort(body, conversation));
    TRY(for_each_object(body, "tools", read_tool, conversation));
    TRY(read_tool_choice(body, read_chosen_name, conversation));
    TRY(read_history(body, "messages", read_message, conversation));
    if (conversation->message_count == 0)
        return status_error(STATUS_INVALID, "messages must hold at least one message");
    return read_ending(body, conversation);
}
