/* This file reads the body of POST /v1/messages. */
#include <string.h>

#include "coordinator/api/anthropic_tools.h"
#include "coordinator/api/anthropic_toolsets.h"
#include "coordinator/api/request_fields.h"

static const struct unbuilt_field UNBUILT[] = {{"mcp_servers", "[[]]"},   {"n", "[1]"},
                                               {"logprobs", "[false]"},   {"top_logprobs", "[0]"},
                                               {"prompt_logprobs", "[]"}, {0}};

/* Claude Code opens its system prompt with this line, whose rest changes between requests. */
static const char ATTRIBUTION[] = "x-anthropic-billing-header:";

static void drop_attribution(struct chat_message *message) {
    const struct buffer *text = &message->content;
    if (text->length < strlen(ATTRIBUTION) ||
        memcmp(text->bytes, ATTRIBUTION, strlen(ATTRIBUTION)) != 0)
        return;
    const char *end = memchr(text->bytes, '\n', text->length);
    drop_content_front(message, end != NULL ? (size_t)(end + 1 - text->bytes) : text->length);
}

static struct status read_system(struct fields *body, struct conversation *conversation) {
    TRY(check_system_prompt(body, "system"));
    struct chat_message *message = add_message(conversation, ROLE_SYSTEM);
    const json_t *system = field(body, "system");
    if (!json_is_array(system))
        read_part(system, message);
    for (size_t i = 0; i < json_array_size(system); i++) {
        drop_attribution(message);
        read_part(json_array_get(system, i), message);
    }
    drop_attribution(message);
    if (!has_content(message))
        conversation_drop_last_message(conversation);
    return status_ok();
}

/* A user's blocks can make several messages: tool results, and text between them. */
struct turn {
    struct conversation *conversation;
    enum role role;
    struct chat_message *message; /* that text goes into, once there is one */
};

static struct chat_message *turn_message(struct turn *turn) {
    if (turn->message == NULL)
        turn->message = add_message(turn->conversation, turn->role);
    return turn->message;
}

static void read_block(struct fields *block, struct turn *turn) {
    const char *type = field_word(block, "type");
    if (turn->role == ROLE_USER && is_one_of(type, "tool_result")) {
        struct chat_message *result = add_message(turn->conversation, ROLE_TOOL);
        turn->message = NULL;
        append_value(&result->call_id, field(block, "tool_use_id"));
        read_content(field(block, "content"), result);
    } else if (turn->role == ROLE_ASSISTANT && is_one_of(type, "tool_use")) {
        struct tool_call *call = add_call(turn_message(turn));
        append_value(&call->id, field(block, "id"));
        append_full_name(&call->name, field_word(block, "toolset_name"), field(block, "name"));
        read_arguments(field(block, "input"), call);
    } else {
        read_part(block->object, turn_message(turn));
    }
}

static struct status read_message(struct fields *item, void *conversation) {
    struct turn turn = {.conversation = conversation, .role = role_of(item)};
    const json_t *content = field(item, "content");
    if (json_array_size(content) == 0)
        read_content(content, turn_message(&turn));
    for (size_t i = 0; i < json_array_size(content); i++)
        read_block(&(struct fields){.object = json_array_get(content, i)}, &turn);
    return check_message(item);
}

struct toolbox {
    struct conversation *conversation;
    const char *hosted_type; /* of a tool that Anthropic's servers would run */
    bool hosted_search;      /* for deferred tools */
};

static struct status read_tool(struct fields *item, void *context) {
    struct toolbox *toolbox = context;
    struct conversation *conversation = toolbox->conversation;
    const char *type = field_word(item, "type");
    if (is_client_toolset(type))
        return add_client_toolset(item, conversation);
    const json_t *schema = field(item, "input_schema"), *description = field(item, "description");
    json_t *known = schema == NULL ? describe_client_tool(item->object) : NULL;
    if (known != NULL) {
        schema = json_object_get(known, "parameters");
        description = json_object_get(known, "description");
    }
    if (schema == NULL && *type != '\0' && !is_one_of(type, "custom")) {
        toolbox->hosted_type = type;
        toolbox->hosted_search = toolbox->hosted_search || strstr(type, "tool_search") == type;
        return status_ok();
    }
    struct buffer name = {0};
    struct status status = required_text(item, "name", &name);
    if (!failed(status))
        status = compose_tool(&name, description, schema, conversation);
    json_decref(known);
    buffer_free(&name);
    TRY(status);
    struct tool *tool = &conversation->tools[conversation->tool_count - 1];
    tool->strict = json_is_true(field(item, "strict"));
    return field_switch(item, "defer_loading", &tool->deferred);
}

static struct status read_tools(struct fields *body, struct conversation *conversation) {
    struct toolbox toolbox = {.conversation = conversation};
    TRY(for_each_object(body, "tools", read_tool, &toolbox));
    /* Such a request is for that tool's work, which the model could only make up. */
    if (toolbox.hosted_type != NULL && conversation->tool_count == 0)
        return status_error(STATUS_UNSUPPORTED, "tools: this server does not run '%.60s'",
                            toolbox.hosted_type);
    for (int32_t i = 0; toolbox.hosted_search && i < conversation->tool_count; i++)
        conversation->tools[i].deferred = false;
    return status_ok();
}

static struct status read_choice(struct fields *choice, void *context) {
    struct conversation *conversation = context;
    TRY(field_switch(choice, "disable_parallel_tool_use", &conversation->one_call));
    const char *type = field_word(choice, "type");
    if (is_one_of(type, "any"))
        return require_call(conversation, NULL);
    if (is_one_of(type, "tool")) {
        struct buffer name = {0};
        struct status status = required_text(choice, "name", &name);
        if (!failed(status))
            status = require_call(conversation, &name);
        buffer_free(&name);
        return status;
    }
    if (!is_one_of(type, "auto none"))
        return status_error(STATUS_INVALID, "type must be auto, none, any or tool");
    conversation->tool_choice = is_one_of(type, "none") ? TOOLS_NONE : TOOLS_AUTO;
    return status_ok();
}

struct status read_messages_request(struct fields *body, struct api_request *request) {
    struct conversation *conversation = &request->conversation;
    TRY(refuse_unbuilt(body, UNBUILT));
    TRY(read_sampling(body, "max_tokens", "stop_sequences", request));
    TRY(read_effort(body, conversation));
    TRY(read_tools(body, conversation));
    TRY(with_object(body, "tool_choice", read_choice, conversation));
    TRY(read_system(body, conversation));
    TRY(read_history(body, "messages", read_message, conversation));
    if (json_array_size(field(body, "messages")) == 0)
        return status_error(STATUS_INVALID, "messages must hold at least one message");
    const struct chat_message *last = last_message(conversation);
    if (last->role == ROLE_ASSISTANT && last->call_count == 0)
        continue_last_message(conversation);
    return status_ok();
}
