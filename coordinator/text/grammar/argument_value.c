/* llguidance matches a schema's strings only with their quotes and escapes. What a schema says of
 * bare text is therefore turned into a terminal here, in which & is intersection and ~ negation. */
#include "coordinator/text/grammar/argument_value.h"

#include <string.h>

#include "coordinator/text/grammar/lark.h"
#include "coordinator/text/grammar/schema.h"
#include "coordinator/text/grammar/string_formats.h"
#include "coordinator/text/json/template_json.h"

/* References can loop, and multiply the work at every level. */
enum { MAX_DEPTH = 12, MAX_VISITS = 1 << 14 };

/* The reply parser would take a text that matches `spelling` for a value of that type. */
static const struct {
    const char *name, *spelling;
    unsigned types;
} TYPES[] = {
    {"string", NULL, VALUE_STRING},
    {"integer", "/\\s*-?(0|[1-9][0-9]*)\\s*/", VALUE_INTEGER},
    {"number", "/\\s*-?(0|[1-9][0-9]*)(\\.[0-9]+)?([eE][-+]?[0-9]+)?\\s*/",
     VALUE_INTEGER | VALUE_REAL},
    {"boolean", "/true|false/", VALUE_BOOLEAN},
    {"null", "/null/", VALUE_NULL},
    {"array", "/\\s*\\[(?s:.*)/", VALUE_ARRAY},
    {"object", "/\\s*\\{(?s:.*)/", VALUE_OBJECT},
};

enum { TYPE_COUNT = sizeof TYPES / sizeof *TYPES };

/* This is what a schema allows. Each of its keywords narrows it further. */
struct allowed {
    unsigned types;     /* enum value_type */
    struct buffer text; /* the terminal of its strings, or nothing if any string will do */
};

struct walk {
    const json_t *root;
    int32_t visits;
    struct status status;
};

/* Begins one more term of the intersection, which the caller writes. */
static struct buffer *next_term(struct allowed *allowed) {
    buffer_append_text(&allowed->text, allowed->text.length > 0 ? " & " : "");
    return &allowed->text;
}

static void intersect(struct allowed *allowed, struct allowed other) {
    allowed->types &= other.types;
    if (other.text.length > 0) {
        buffer_append_text(next_term(allowed), "(");
        buffer_append_buffer(&allowed->text, &other.text);
        buffer_append_text(&allowed->text, ")");
    }
    buffer_free(&other.text);
}

static unsigned named_types(const json_t *names) {
    unsigned types = 0;
    for (size_t i = 0; i < TYPE_COUNT; i++)
        if (json_is_string(names) ? strcmp(json_string_value(names), TYPES[i].name) == 0
                                  : lists_string(names, TYPES[i].name))
            types |= TYPES[i].types;
    return types;
}

static void add_constant(struct allowed *constants, const json_t *value) {
    constants->types |= json_is_real(value) ? VALUE_INTEGER | VALUE_REAL : value_type_of(value);
    if (!json_is_string(value))
        return;
    buffer_append_text(&constants->text, constants->text.length > 0 ? " | " : "");
    put_lark_literal(&constants->text, json_string_value(value), json_string_length(value));
}

static void apply_constants(struct allowed *allowed, const json_t *schema) {
    const json_t *one = json_object_get(schema, "const"), *many = json_object_get(schema, "enum");
    struct allowed constant = {0}, choices = {0};
    if (one != NULL) {
        add_constant(&constant, one);
        intersect(allowed, constant);
    }
    for (size_t i = 0; i < json_array_size(many); i++)
        add_constant(&choices, json_array_get(many, i));
    if (many != NULL)
        intersect(allowed, choices);
}

static void apply_string_keywords(struct walk *walk, struct allowed *allowed,
                                  const json_t *schema) {
    const json_t *least = json_object_get(schema, "minLength");
    const json_t *most = json_object_get(schema, "maxLength");
    const json_t *pattern = json_object_get(schema, "pattern");
    const char *format = json_string_value(json_object_get(schema, "format"));
    if (least != NULL)
        buffer_printf(next_term(allowed), "/(?s:.{%.0f,})/", json_number_value(least));
    if (most != NULL)
        buffer_printf(next_term(allowed), "/(?s:.{0,%.0f})/", json_number_value(most));
    if (json_is_string(pattern))
        put_lark_search(next_term(allowed), pattern);
    if (format != NULL && string_format_terminal(format) == NULL)
        walk->status =
            status_error(STATUS_UNSUPPORTED, "format '%.40s' cannot be enforced", format);
    else if (format != NULL)
        buffer_append_text(next_term(allowed), string_format_terminal(format));
}

static struct allowed allowed_by(struct walk *walk, const json_t *schema, int32_t depth);

/* A oneOf that has passed check_schema() has no branches that overlap, so it is an anyOf. */
static struct allowed allowed_by_any(struct walk *walk, const json_t *branches, int32_t depth) {
    struct allowed any = {0};
    for (size_t i = 0; i < json_array_size(branches); i++) {
        struct allowed branch = allowed_by(walk, json_array_get(branches, i), depth);
        any.types |= branch.types;
        if (branch.types & VALUE_STRING) {
            buffer_append_text(&any.text, any.text.length > 0 ? " | " : "");
            buffer_append_text(&any.text, branch.text.length == 0 ? LARK_ANY_TEXT : "");
            buffer_append_buffer(&any.text, &branch.text);
        }
        buffer_free(&branch.text);
    }
    return any;
}

static void apply_subschemas(struct walk *walk, struct allowed *allowed, const json_t *schema,
                             int32_t depth) {
    static const char *const unions[] = {"anyOf", "oneOf"};
    const json_t *all = json_object_get(schema, "allOf");
    for (size_t i = 0; i < json_array_size(all); i++)
        intersect(allowed, allowed_by(walk, json_array_get(all, i), depth));
    for (size_t i = 0; i < sizeof unions / sizeof *unions; i++)
        if (json_object_get(schema, unions[i]) != NULL)
            intersect(allowed, allowed_by_any(walk, json_object_get(schema, unions[i]), depth));
    if (schema_referent(walk->root, schema) != NULL)
        intersect(allowed, allowed_by(walk, schema_referent(walk->root, schema), depth));
    else if (json_object_get(schema, "$ref") != NULL)
        walk->status = status_error(STATUS_UNSUPPORTED, "$ref cannot be followed from an argument");
}

static bool says_nothing(const json_t *schema) {
    static const char *const annotations[] = {"title", "description", "default", "examples"};
    size_t count = 0;
    for (size_t i = 0; i < sizeof annotations / sizeof *annotations; i++)
        count += json_object_get(schema, annotations[i]) != NULL;
    return count == json_object_size(schema);
}

static struct allowed allowed_by(struct walk *walk, const json_t *schema, int32_t depth) {
    if (depth == MAX_DEPTH || walk->visits++ >= MAX_VISITS) {
        walk->status = status_error(
            STATUS_EXHAUSTED, "$ref, allOf, anyOf and oneOf are nested too deeply to enforce");
        return (struct allowed){0};
    }
    const json_t *type = json_object_get(schema, "type");
    struct allowed allowed = {.types = json_is_false(schema) ? 0
                                       : type != NULL        ? named_types(type)
                                                             : VALUE_ANY};
    if (allowed.types & VALUE_STRING)
        apply_string_keywords(walk, &allowed, schema);
    apply_constants(&allowed, schema);
    apply_subschemas(walk, &allowed, schema, depth + 1);
    if (allowed.text.length > MAX_SOURCE_BYTES) {
        walk->status = status_error(STATUS_EXHAUSTED, "its strings make a grammar of over %d KiB",
                                    MAX_SOURCE_BYTES >> 10);
        allowed.text.length = 0;
    }
    return allowed;
}

static bool has_other_type(unsigned types, size_t index) {
    return TYPES[index].types != VALUE_STRING && (types & TYPES[index].types) == TYPES[index].types;
}

static void put_string_terminal(struct buffer *out, int32_t number, const struct allowed *allowed) {
    buffer_printf(out, "STRING_%d: " LARK_ANY_TEXT "%s", number,
                  allowed->text.length > 0 ? " & " : "");
    buffer_append_buffer(out, &allowed->text);
    for (size_t i = 0; i < TYPE_COUNT; i++)
        if (has_other_type(allowed->types, i))
            buffer_printf(out, " & ~%s", TYPES[i].spelling);
    buffer_append_text(out, "\n");
}

static void put_other_values(struct buffer *out, const json_t *root, const json_t *schema,
                             unsigned types) {
    json_t *names = json_array();
    for (size_t i = 0; i < TYPE_COUNT; i++)
        if (has_other_type(types, i))
            json_array_append_new(names, json_string(TYPES[i].name));
    json_t *narrowed = json_pack("{s:o,s:[O]}", "type", names, "allOf", schema);
    put_schema_item(out, root, types & VALUE_STRING ? narrowed : schema, SPACING_TEMPLATE);
    json_decref(narrowed);
}

static void put_rules(struct buffer *out, int32_t number, const json_t *root, const json_t *schema,
                      const struct allowed *allowed) {
    bool strings = allowed->types & VALUE_STRING, others = allowed->types & ~VALUE_STRING;
    if (says_nothing(schema) || (!others && allowed->text.length == 0)) {
        buffer_printf(out, "value_%d: free_text\n", number);
        return;
    }
    if (strings)
        put_string_terminal(out, number, allowed);
    buffer_printf(out, "value_%d: ", number);
    if (strings)
        buffer_printf(out, "STRING_%d%s", number, others ? " | " : "");
    if (others)
        put_other_values(out, root, schema, allowed->types);
    buffer_append_text(out, "\n");
}

struct status put_value_rule(struct buffer *out, int32_t number, const json_t *root,
                             const json_t *schema, bool *possible) {
    struct walk walk = {.root = root};
    struct allowed allowed = allowed_by(&walk, schema, 0);
    *possible = allowed.types != 0;
    if (!failed(walk.status) && *possible)
        put_rules(out, number, root, schema, &allowed);
    buffer_free(&allowed.text);
    return walk.status;
}
