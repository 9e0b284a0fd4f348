#include "coordinator/api/constraint_fields.h"

#include "coordinator/text/grammar/constraint.h"
#include "coordinator/text/json/json_parse.h"

/* vLLM's options to a constraint. These would change it, so they are not ignored. */
static const struct unbuilt_field UNBUILT_OPTIONS[] = {{"structural_tag", "[]"},
                                                       {"whitespace_pattern", "[]"},
                                                       {"disable_any_whitespace", "[false]"},
                                                       {"disable_additional_properties", "[false]"},
                                                       {0}};

/* Takes over `source`. */
static struct status set_format(struct output_format *format, enum format_kind kind,
                                json_t *source) {
    if (format->kind != FORMAT_FREE) {
        json_decref(source);
        return status_error(STATUS_INVALID, "a reply can have only one format");
    }
    *format = (struct output_format){kind, source};
    return status_ok();
}

static struct status set_any_object(struct output_format *format) {
    return set_format(format, FORMAT_SCHEMA, json_pack("{s:s}", "type", "object"));
}

/* vLLM also takes a schema as a string that holds one. */
static struct status read_schema(struct fields *fields, const char *name,
                                 struct output_format *format) {
    json_t *schema = (json_t *)field(fields, name);
    if (json_is_string(schema))
        TRY(status_within(
            json_parse(json_string_value(schema), json_string_length(schema), &schema), "%s",
            name));
    else
        json_incref(schema);
    if (json_is_object(schema) || json_is_boolean(schema))
        return set_format(format, FORMAT_SCHEMA, schema);
    json_decref(schema);
    return status_error(STATUS_INVALID, "%s must be a JSON schema", name);
}

static bool are_choices(const json_t *value) {
    for (size_t i = 0; i < json_array_size(value); i++)
        if (!json_is_string(json_array_get(value, i)))
            return false;
    return json_array_size(value) > 0;
}

static struct status read_source(struct fields *fields, const char *name, enum format_kind kind,
                                 struct output_format *format) {
    json_t *source = (json_t *)field(fields, name);
    if (source == NULL)
        return status_ok();
    if (kind == FORMAT_SCHEMA)
        return read_schema(fields, name, format);
    if (kind == FORMAT_CHOICE && !are_choices(source))
        return status_error(STATUS_INVALID, "%s must be an array of at least one string", name);
    if (kind != FORMAT_CHOICE && !json_is_string(source))
        return status_error(STATUS_INVALID, "%s must be a string", name);
    return set_format(format, kind, json_incref(source));
}

static struct status read_structured_outputs(struct fields *outputs, void *format) {
    bool any_object = false;
    TRY(refuse_unbuilt(outputs, UNBUILT_OPTIONS));
    TRY(read_source(outputs, "json", FORMAT_SCHEMA, format));
    TRY(read_source(outputs, "regex", FORMAT_REGEX, format));
    TRY(read_source(outputs, "choice", FORMAT_CHOICE, format));
    TRY(read_source(outputs, "grammar", FORMAT_LARK, format));
    TRY(field_switch(outputs, "json_object", &any_object));
    return any_object ? set_any_object(format) : status_ok();
}

/* OpenAI takes a wrapper without a schema, and then asks only for JSON. */
static struct status read_wrapped_schema(struct fields *wrapper, void *format) {
    return field(wrapper, "schema") != NULL ? read_schema(wrapper, "schema", format)
                                            : set_any_object(format);
}

/* Chat completions wrap the schema in `json_schema`, and the other APIs put it beside the type.
 * llama.cpp's clients put one beside `json_object`. */
static struct status read_typed_format(struct fields *typed, void *format) {
    const char *type = field_word(typed, "type");
    if (is_one_of(type, "text"))
        return status_ok();
    if (is_one_of(type, "json_object"))
        return read_wrapped_schema(typed, format);
    if (!is_one_of(type, "json_schema"))
        return status_error(STATUS_UNSUPPORTED, "type must be text, json_object or json_schema");
    return field(typed, "json_schema") != NULL
               ? with_object(typed, "json_schema", read_wrapped_schema, format)
               : read_schema(typed, "schema", format);
}

static struct status read_format_member(struct fields *options, void *format) {
    return with_object(options, "format", read_typed_format, format);
}

struct status read_output_format(struct fields *body, struct api_request *request) {
    static const struct {
        const char *name;
        enum format_kind kind; /* of a field that is the source itself */
        object_reader *read;
        const struct dialect *only; /* where the name could mean something else on other routes */
    } spellings[] = {
        {"response_format", .read = read_typed_format},
        {"text", .read = read_format_member, .only = &RESPONSES_DIALECT},
        {"output_config", .read = read_format_member, .only = &MESSAGES_DIALECT},
        {"output_format", .read = read_typed_format, .only = &MESSAGES_DIALECT},
        {"structured_outputs", .read = read_structured_outputs},
        {"guided_json", .kind = FORMAT_SCHEMA},
        {"guided_regex", .kind = FORMAT_REGEX},
        {"guided_choice", .kind = FORMAT_CHOICE},
        {"guided_grammar", .kind = FORMAT_LARK},
        {"json_schema", .kind = FORMAT_SCHEMA},
    };
    for (size_t i = 0; i < sizeof spellings / sizeof *spellings; i++) {
        const char *name = spellings[i].name;
        if (spellings[i].only != NULL && spellings[i].only != request->dialect)
            continue;
        TRY(spellings[i].read != NULL
                ? with_object(body, name, spellings[i].read, &request->format)
                : read_source(body, name, spellings[i].kind, &request->format));
        if (request->format.kind != FORMAT_FREE && request->format_field == NULL)
            request->format_field = name;
    }
    return status_ok();
}

static struct constraint constraint_of(const struct api_request *request) {
    return (struct constraint){.format = request->format,
                               .conversation = &request->conversation,
                               .after_reasoning = request->dialect->is_chat &&
                                                  request->choices->parser.state == IN_REASONING};
}

bool needs_grammar(const struct api_request *request) {
    struct constraint constraint = constraint_of(request);
    return constraint_applies(&constraint);
}

struct status compile_grammar(struct api_request *request, const char **culprit) {
    struct constraint constraint = constraint_of(request);
    bool tools_at_fault;
    struct status status = constraint_compile(request->model->grammar_compiler, &constraint,
                                              &request->grammar, &tools_at_fault);
    for (int32_t i = 0; i < request->choice_count; i++)
        request->choices[i].params.grammar = request->grammar;
    *culprit = tools_at_fault ? "tools" : request->format_field;
    return status_within(status, "%s", *culprit);
}
