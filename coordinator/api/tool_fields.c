#include <string.h>

#include "coordinator/api/request_fields.h"
#include "coordinator/text/json/template_json.h"

static struct status check_name(const struct buffer *name) {
    bool valid = name->length > 0 && name->length <= MAX_TOOL_NAME_BYTES;
    for (size_t i = 0; valid && i < name->length; i++)
        valid = is_name_byte(name->bytes[i]);
    if (!valid)
        return status_error(STATUS_INVALID,
                            "name must have 1 to %d bytes, and no spaces or any of <>{}()\"",
                            MAX_TOOL_NAME_BYTES);
    return status_ok();
}

void append_full_name(struct buffer *name, const char *group, const json_t *own_name) {
    size_t length = strlen(group);
    buffer_append(name, group, length);
    if (length > 0 && group[length - 1] != '_' && group[length - 1] != '.')
        buffer_append_text(name, "__");
    append_value(name, own_name);
}

static void put_definition(struct buffer *out, const json_t *definition) {
    const char *key, *opening = "{\"";
    json_t *value;
    json_object_foreach((json_t *)definition, key, value) {
        if (is_one_of(key, "strict defer_loading"))
            continue;
        buffer_append_text(out, opening);
        buffer_append_text(out, key);
        buffer_append_text(out, "\": ");
        put_template_json(out, value);
        opening = ", \"";
    }
    buffer_append_text(out, "}");
}

struct status define_tool(struct fields *definition, struct conversation *conversation) {
    if (conversation->tool_count == MAX_TOOLS)
        return status_error(STATUS_EXHAUSTED, "there are more than %d tools", MAX_TOOLS);
    const json_t *name = field(definition, "name"), *parameters = field(definition, "parameters");
    if (!json_is_string(name))
        return status_error(STATUS_INVALID, "name must be a string");
    TRY(check_name(&(struct buffer){.bytes = (char *)json_string_value(name),
                                    .length = json_string_length(name)}));
    if (parameters != NULL && !json_is_object(parameters))
        return status_error(STATUS_INVALID, "the schema of its parameters must be an object");
    bool deferred = false;
    TRY(field_switch(definition, "defer_loading", &deferred));

    struct tool *tool = add_tool(conversation);
    append_value(&tool->name, name);
    put_definition(&tool->definition, definition->object);
    tool->schema = json_incref((json_t *)parameters);
    tool->deferred = deferred;
    tool->strict = json_is_true(field(definition, "strict"));
    return status_ok();
}

struct status compose_tool(const struct buffer *name, const json_t *description,
                           const json_t *parameters, struct conversation *conversation) {
    TRY(check_name(name));
    json_t *definition = json_pack("{s:s%,s:O*,s:O*}", "name", name->bytes, name->length,
                                   "description", description, "parameters", parameters);
    INVARIANT(definition != NULL);
    struct status status = define_tool(&(struct fields){.object = definition}, conversation);
    json_decref(definition);
    return status;
}

struct status require_call(struct conversation *conversation, const struct buffer *name) {
    if (conversation->tool_count == 0)
        return status_error(STATUS_INVALID, "a call is demanded, but there are no tools");
    conversation->tool_choice = TOOLS_REQUIRED;
    if (name == NULL)
        return status_ok();
    conversation->named_tool = find_tool(conversation, name);
    conversation->one_call = true;
    if (conversation->named_tool == NULL)
        return status_error(STATUS_INVALID, "'%.*s' is not among the tools", (int)name->length,
                            name->length > 0 ? name->bytes : "");
    return status_ok();
}

struct status read_tool_choice(struct fields *body, object_reader *read_name,
                               struct conversation *conversation) {
    bool parallel = true;
    TRY(field_switch(body, "parallel_tool_calls", &parallel));
    conversation->one_call = !parallel;
    const json_t *given = field(body, "tool_choice");
    const char *word = field_word(body, "tool_choice");
    if (json_is_object(given)) {
        struct buffer name = {0};
        struct status status = with_object(body, "tool_choice", read_name, &name);
        if (!failed(status))
            status = status_within(require_call(conversation, &name), "tool_choice");
        buffer_free(&name);
        return status;
    }
    if (is_one_of(word, "required any"))
        return status_within(require_call(conversation, NULL), "tool_choice");
    if (given != NULL && !is_one_of(word, "auto none"))
        return status_error(STATUS_INVALID, "tool_choice must be auto, none, required or a tool");
    conversation->tool_choice = is_one_of(word, "none") ? TOOLS_NONE : TOOLS_AUTO;
    return status_ok();
}
