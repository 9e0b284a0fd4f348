/* This file reads the tools of POST /v1/responses, wherever the body lists them. */
#include "coordinator/api/responses_tools.h"

#include <string.h>

#include "coordinator/api/request_fields.h"

struct toolbox {
    struct conversation *conversation;
    const char *group;
    struct chat_message *search_result; /* that found these tools, or NULL */
};

/* A custom tool takes raw text. Its grammar is shown to the model as well as enforced. */
static json_t *custom_parameters(struct fields *item) {
    const json_t *grammar = json_object_get(field(item, "format"), "definition");
    return json_pack("{s:s,s:{s:{s:s,s:s,s:O*}},s:[s]}", "type", "object", "properties",
                     CUSTOM_INPUT_KEY, "type", "string", "description",
                     "The tool's whole input, as raw text.", "grammar", grammar, "required",
                     CUSTOM_INPUT_KEY);
}

static struct status add_callable(struct fields *item, const struct toolbox *toolbox,
                                  const struct buffer *name) {
    struct conversation *conversation = toolbox->conversation;
    bool custom = is_one_of(field_word(item, "type"), "custom");
    json_t *own_parameters = custom ? custom_parameters(item) : NULL;
    struct status status =
        compose_tool(name, field(item, "description"),
                     custom ? own_parameters : field(item, "parameters"), conversation);
    json_decref(own_parameters);
    TRY(status);
    struct tool *tool = &conversation->tools[conversation->tool_count - 1];
    tool->freeform = custom;
    tool->input_format = custom ? json_incref((json_t *)field(item, "format")) : NULL;
    /* A tool that a search has found is part of the history, which must never be refused. */
    tool->strict = !custom && toolbox->search_result == NULL && json_is_true(field(item, "strict"));
    tool->deferred = toolbox->search_result != NULL;
    buffer_append_text(&tool->group, toolbox->group);
    append_value(&tool->own_name, field(item, "name"));
    return status_ok();
}

/* A tool that a search has found is listed in the search's result, and not with the others at the
 * start of the prompt, so that the cache still holds the conversation. */
static void add_found(struct fields *item, const struct toolbox *toolbox,
                      const struct buffer *name) {
    bool known = find_tool(toolbox->conversation, name) != NULL;
    struct status status = known ? status_ok() : add_callable(item, toolbox, name);
    if (failed(status))
        note_omission(toolbox->search_result, "tool", status.message);
    else
        buffer_append_buffer(add_reference(toolbox->search_result), name);
}

static struct status read_callable(struct fields *item, const struct toolbox *toolbox) {
    if (!json_is_string(field(item, "name")) && toolbox->search_result == NULL)
        return status_error(STATUS_INVALID, "name must be a string");
    struct buffer name = {0};
    append_full_name(&name, toolbox->group, field(item, "name"));
    struct status status = status_ok();
    if (toolbox->search_result != NULL)
        add_found(item, toolbox, &name);
    else
        status = add_callable(item, toolbox, &name);
    buffer_free(&name);
    return status;
}

static struct status read_search(struct fields *item, struct conversation *conversation) {
    struct buffer name = {.bytes = SEARCH_TOOL_NAME, .length = strlen(SEARCH_TOOL_NAME)};
    TRY(compose_tool(&name, field(item, "description"), field(item, "parameters"), conversation));
    conversation->tools[conversation->tool_count - 1].searches = true;
    return status_ok();
}

/* Tools that OpenAI's servers would run are left out: Codex offers them in every request. */
static struct status read_tool(struct fields *item, void *context) {
    const struct toolbox *toolbox = context;
    const char *type = field_word(item, "type");
    if (is_one_of(type, "namespace")) {
        struct toolbox inner = *toolbox;
        inner.group = field_word(item, "name");
        return for_each_object(item, "tools", read_tool, &inner);
    }
    if (is_one_of(type, "tool_search") && is_one_of(field_word(item, "execution"), "client"))
        return read_search(item, toolbox->conversation);
    if (*type == '\0' || is_one_of(type, "function custom"))
        return read_callable(item, toolbox);
    return status_ok();
}

struct status read_responses_tools(struct fields *fields, struct conversation *conversation,
                                   struct chat_message *search_result) {
    return for_each_object(fields, "tools", read_tool,
                           &(struct toolbox){conversation, "", search_result});
}
