#include "coordinator/text/grammar/call_rules.h"

#include <string.h>
#include <sys/param.h>

#include "coordinator/text/grammar/argument_value.h"
#include "coordinator/text/grammar/lark.h"
#include "coordinator/text/grammar/output_format.h"
#include "coordinator/text/grammar/schema.h"

/* A rule's parameter has this many bits, to remember which arguments have been written. */
enum { MAX_UNORDERED_ARGUMENTS = 64 };

/* The reply parser trims a key that the schema does not list, so a KEY has no space at its ends.
 *
 * An argument that no schema binds may quote a whole call, or one of a call's tags, as it may in an
 * unconstrained reply. The parser agrees that a tag is quoted if more than a name follows it. */
static const char SHARED_RULES[] =
    "KEY: /\\S((?s:.*)\\S)?/\n"
    "free_arguments: (<arg_key> TEXT </arg_key> <arg_value> free_value </arg_value>)*\n"
    "free_value: free_text (quotation free_text)*\n"
    "quotation: (<tool_call> | </tool_call> | <arg_key> | </arg_value>) MORE_THAN_A_NAME\n"
    " | <tool_call> NAME (<arg_key> KEY </arg_key> <arg_value> TEXT </arg_value>)* </tool_call>\n"
    "NAME: /[-.0-9A-Z_a-z]{1,64}/\n"
    "MORE_THAN_A_NAME: TEXT & ~/\\s*[^\\s<>{}()\"]*\\s*/\n"
    "TEXT: " LARK_ANY_TEXT "\n"
    "free_text: TEXT (marker TEXT)*\n";

struct writer {
    struct grammar_compiler *compiler;
    struct buffer shared; /* the rules that every tool's rules rely on */
    int32_t values;       /* how many numbers have been given to arguments */
};

static void put_shared_rules(struct buffer *out, const struct tokenizer *tokenizer) {
    int32_t structural[] = {
        tokenizer_find(tokenizer, "<tool_call>"), tokenizer_find(tokenizer, "</tool_call>"),
        tokenizer_find(tokenizer, "<arg_key>"), tokenizer_find(tokenizer, "</arg_value>")};
    buffer_append_text(out, SHARED_RULES);
    const char *separator = "marker: <[";
    for (int32_t id = 0; id < tokenizer_count(tokenizer); id++) {
        bool quotable = tokenizer_token(tokenizer, id).added;
        for (size_t i = 0; i < sizeof structural / sizeof *structural; i++)
            quotable = quotable && id != structural[i];
        if (quotable) {
            buffer_printf(out, "%s%d", separator, id);
            separator = ",";
        }
    }
    buffer_append_text(out, "]>\n");
}

/* One tool's arguments have consecutive numbers, the required ones first. */
struct arguments {
    struct buffer *out;
    const json_t *root;
    int32_t first, count, required;
    bool takes_others; /* the argument after the last has any key that the schema does not list */
};

static struct status add_argument_rule(struct arguments *arguments, const char *key,
                                       const json_t *schema, bool required) {
    int32_t number = arguments->first + arguments->count;
    bool possible;
    TRY(status_within(put_value_rule(arguments->out, number, arguments->root, schema, &possible),
                      "%.100s", key));
    if (!possible && required)
        return status_error(STATUS_INVALID, "%.100s is required, but no value is valid", key);
    if (!possible)
        return status_ok();
    buffer_printf(arguments->out, "argument_%d: <arg_key> ", number);
    put_lark_literal(arguments->out, key, strlen(key));
    buffer_printf(arguments->out, " </arg_key> <arg_value> value_%d </arg_value>\n", number);
    arguments->count++;
    arguments->required += required;
    if (arguments->out->length > MAX_CALL_RULES_BYTES)
        return status_error(STATUS_EXHAUSTED, "its parameters make a grammar of over %d MiB",
                            MAX_CALL_RULES_BYTES >> 20);
    return status_ok();
}

static struct status add_other_arguments_rule(struct arguments *arguments, const json_t *listed,
                                              const json_t *schema) {
    struct buffer *out = arguments->out;
    int32_t number = arguments->first + arguments->count;
    TRY(status_within(
        put_value_rule(out, number, arguments->root, schema, &arguments->takes_others),
        "additionalProperties"));
    if (!arguments->takes_others)
        return status_ok();
    buffer_printf(out, "argument_%d: <arg_key> KEY_%d </arg_key>", number, number);
    buffer_printf(out, " <arg_value> value_%d </arg_value>\nKEY_%d: KEY", number, number);
    const char *key;
    json_t *unused;
    json_object_foreach((json_t *)listed, key, unused) {
        buffer_append_text(out, " & ~");
        put_lark_literal(out, key, strlen(key));
    }
    buffer_append_text(out, "\n");
    return status_ok();
}

/* A schema that lists its properties and is silent about others gets no others. */
static struct status add_argument_rules(struct arguments *arguments, const json_t *schema,
                                        json_t *listed) {
    const json_t *required = json_object_get(schema, "required");
    const json_t *others = json_object_get(schema, "additionalProperties");
    bool wants_others = others != NULL || json_object_get(schema, "properties") == NULL;
    others = others != NULL ? others : json_true();
    json_object_update(listed, json_object_get(schema, "properties"));
    for (size_t i = 0; i < json_array_size(required); i++) {
        const char *key = json_string_value(json_array_get(required, i));
        if (key != NULL && json_object_get(listed, key) == NULL)
            json_object_set(listed, key, (json_t *)others);
    }
    const char *key;
    json_t *property;
    json_object_foreach(listed, key, property) {
        if (lists_string(required, key))
            TRY(add_argument_rule(arguments, key, property, true));
    }
    json_object_foreach(listed, key, property) {
        if (!lists_string(required, key))
            TRY(add_argument_rule(arguments, key, property, false));
    }
    return wants_others ? add_other_arguments_rule(arguments, listed, others) : status_ok();
}

/* The model may write the arguments in any order, each at most once. Were the order fixed, writing
 * one early would silently rule out the optional ones before it. */
static void put_arguments_rule(const struct arguments *arguments, int32_t tool) {
    struct buffer *out = arguments->out;
    int32_t unordered = MIN(arguments->count, MAX_UNORDERED_ARGUMENTS);
    buffer_printf(out, "arguments_%d:", tool);
    if (unordered > 0)
        buffer_printf(out, " unwritten_%d::0x0", tool);
    for (int32_t i = unordered; i < arguments->count; i++)
        buffer_printf(out, " argument_%d%s", arguments->first + i,
                      i < arguments->required ? "" : "?");
    if (arguments->takes_others)
        buffer_printf(out, " argument_%d*", arguments->first + arguments->count);
    buffer_append_text(out, " </tool_call>\n");
    if (unordered == 0)
        return;
    buffer_printf(out, "unwritten_%d::_: \"\"", tool);
    if (arguments->required > 0)
        buffer_printf(out, " %%if is_ones([0:%d])", MIN(arguments->required, unordered));
    for (int32_t i = 0; i < unordered; i++)
        buffer_printf(out, "\n | argument_%d unwritten_%d::set_bit(%d) %%if bit_clear(%d)",
                      arguments->first + i, tool, i, i);
    buffer_append_text(out, "\n");
}

static bool allows_objects(const json_t *schema) {
    const json_t *type = json_object_get(schema, "type");
    return json_is_string(type) ? strcmp(json_string_value(type), "object") == 0
                                : type == NULL || lists_string(type, "object");
}

/* Gives the schema that lists the parameters, which the tool's own may only refer to. */
static struct status find_parameters(const json_t *root, const json_t **parameters) {
    static const char *const unenforced[] = {
        "$ref",          "allOf",        "anyOf", "oneOf", "const", "enum", "patternProperties",
        "minProperties", "maxProperties"};
    bool only_refers = schema_referent(root, root) != NULL &&
                       json_object_get(root, "properties") == NULL &&
                       json_object_get(root, "required") == NULL &&
                       json_object_get(root, "additionalProperties") == NULL;
    *parameters = only_refers ? schema_referent(root, root) : root;
    for (size_t i = 0; i < sizeof unenforced / sizeof *unenforced; i++)
        if (json_object_get(*parameters, unenforced[i]) != NULL ||
            (i > 0 && json_object_get(root, unenforced[i]) != NULL))
            return status_error(STATUS_UNSUPPORTED,
                                "%s cannot be enforced at the top of a tool's parameters",
                                unenforced[i]);
    if (!allows_objects(root) || !allows_objects(*parameters))
        return status_error(STATUS_INVALID, "type must be object at the top of its parameters");
    return status_ok();
}

static struct status put_schema_rules(struct buffer *out, struct writer *writer, const json_t *root,
                                      int32_t tool) {
    struct arguments arguments = {.out = out, .root = root, .first = writer->values};
    if (root != NULL) {
        const json_t *parameters;
        TRY(check_schema(writer->compiler, root));
        TRY(find_parameters(root, &parameters));
        json_t *listed = json_object();
        struct status status = add_argument_rules(&arguments, parameters, listed);
        json_decref(listed);
        TRY(status);
    }
    writer->values += arguments.count + 1;
    put_arguments_rule(&arguments, tool);
    return status_ok();
}

/* Gives FORMAT_FREE for a tool that is not custom, or whose input is any text. */
static struct output_format input_format(const struct tool *tool) {
    const char *syntax = json_string_value(json_object_get(tool->input_format, "syntax"));
    json_t *definition = json_object_get(tool->input_format, "definition");
    if (!json_is_string(definition))
        return (struct output_format){FORMAT_FREE, NULL};
    bool is_regex = syntax != NULL && strcmp(syntax, "regex") == 0;
    return (struct output_format){is_regex ? FORMAT_REGEX : FORMAT_LARK, definition};
}

static struct status put_input_rule(struct buffer *out, struct writer *writer,
                                    struct output_format format, int32_t tool) {
    buffer_printf(out, "arguments_%d: <arg_key> \"input\" </arg_key> <arg_value> ", tool);
    TRY(put_format_item(out, writer->compiler, format));
    buffer_append_text(out, " </arg_value> </tool_call>\n");
    return status_ok();
}

/* The rules are checked by themselves, so that a failure is known to be this tool's. */
static struct status put_enforcing_rules(struct buffer *out, struct writer *writer,
                                         const struct tool *tool, int32_t index) {
    struct buffer rules = {0};
    struct status status = input_format(tool).kind != FORMAT_FREE
                               ? put_input_rule(&rules, writer, input_format(tool), index)
                               : put_schema_rules(&rules, writer, tool->schema, index);
    size_t own_bytes = rules.length;
    buffer_printf(&rules, "start: arguments_%d\n", index);
    buffer_append_buffer(&rules, &writer->shared);
    if (!failed(status) && out->length + own_bytes > MAX_CALL_RULES_BYTES)
        status = status_error(STATUS_EXHAUSTED, "the tools make a grammar of over %d MiB",
                              MAX_CALL_RULES_BYTES >> 20);
    if (!failed(status))
        status = grammar_check(writer->compiler, SYNTAX_LARK, &rules);
    if (!failed(status))
        buffer_append(out, rules.bytes, own_bytes);
    buffer_free(&rules);
    return status;
}

static struct status put_tool_rules(struct buffer *out, struct writer *writer,
                                    const struct tool *tool, int32_t index, bool tries) {
    if (tool->strict)
        return status_within(put_enforcing_rules(out, writer, tool, index),
                             "the strict tool '%.*s'", (int)tool->name.length, tool->name.bytes);
    if (!tries || failed(put_enforcing_rules(out, writer, tool, index)))
        buffer_printf(out, "arguments_%d: free_arguments </tool_call>\n", index);
    return status_ok();
}

bool constrains_calls(const struct conversation *conversation) {
    bool constrains = conversation->tool_choice == TOOLS_REQUIRED;
    for (int32_t i = 0; i < conversation->tool_count; i++)
        constrains = constrains || conversation->tools[i].strict ||
                     input_format(&conversation->tools[i]).kind != FORMAT_FREE;
    return constrains && offers_tools(conversation);
}

static bool may_call(const struct conversation *conversation, const struct tool *tool) {
    /* The reply parser takes a name that two tools have for the first of them. */
    return conversation->named_tool != NULL ? tool == conversation->named_tool
                                            : tool == find_tool(conversation, &tool->name);
}

static void put_choice_rules(struct buffer *out, const struct conversation *conversation) {
    const char *separator = "call: <tool_call> named_call\nnamed_call: ";
    for (int32_t i = 0; i < conversation->tool_count; i++) {
        const struct tool *tool = &conversation->tools[i];
        if (!may_call(conversation, tool))
            continue;
        buffer_append_text(out, separator);
        put_lark_literal(out, tool->name.bytes, tool->name.length);
        buffer_printf(out, " arguments_%d\n", i);
        separator = " | ";
    }
}

struct status put_call_rules(struct buffer *out, struct grammar_compiler *compiler,
                             const struct conversation *conversation, bool only_strict) {
    struct writer writer = {.compiler = compiler};
    put_shared_rules(&writer.shared, grammar_compiler_tokenizer(compiler));
    struct status status = status_ok();
    for (int32_t i = 0; i < conversation->tool_count && !failed(status); i++) {
        const struct tool *tool = &conversation->tools[i];
        bool asked =
            conversation->tool_choice == TOOLS_REQUIRED || input_format(tool).kind != FORMAT_FREE;
        if (may_call(conversation, tool))
            status = put_tool_rules(out, &writer, tool, i, asked && !only_strict);
    }
    put_choice_rules(out, conversation);
    buffer_append_buffer(out, &writer.shared);
    buffer_free(&writer.shared);
    return status;
}
