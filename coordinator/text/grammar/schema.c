/* llguidance refuses some schemas that typed clients generate all the time. They are rewritten here
 * to ones that it takes. A rewrite may allow fewer values than the client's schema, never more. */
#include "coordinator/text/grammar/schema.h"

#include <string.h>

#include "coordinator/text/chat/schema_reference.h"
#include "coordinator/text/json/json_parse.h"
#include "coordinator/text/json/template_json.h"

enum { REFERENCE_SEARCH_VISITS = 1 << 12 };

/* The library cannot spell bounds past this, the last integer that a double tells from the next. */
static const double LARGEST_BOUND = 9007199254740991.0;

/* A part of a schema finds the whole under this name, in the document that is made for it. */
#define ROOT_NAME "root"

struct rewrite {
    const json_t *root;
    bool moves_root;
    int32_t references;
    struct status status;
};

static bool is_among(const char *word, const char *const *words) {
    while (*words != NULL && strcmp(word, *words) != 0)
        words++;
    return *words != NULL;
}

static bool is_string(const json_t *value, const char *text) {
    return json_is_string(value) && strcmp(json_string_value(value), text) == 0;
}

bool lists_string(const json_t *array, const char *text) {
    for (size_t i = 0; i < json_array_size(array); i++)
        if (is_string(json_array_get(array, i), text))
            return true;
    return false;
}

static const char *pointer_of(const json_t *reference) {
    const char *text = json_string_value(reference);
    return text != NULL && text[0] == '#' && (text[1] == '\0' || text[1] == '/') ? text + 1 : NULL;
}

const json_t *schema_referent(const json_t *root, const json_t *schema) {
    const char *reference = json_string_value(json_object_get(schema, "$ref"));
    int64_t budget = REFERENCE_SEARCH_VISITS;
    return reference != NULL ? resolve_reference(root, reference, &budget) : NULL;
}

static const json_t *followed(const json_t *root, const json_t *schema) {
    const json_t *referent = schema_referent(root, schema);
    return referent != NULL ? referent : schema;
}

/* Gives the one string that every value of the branch has under `key`, if there is one. */
static const char *tag_of(const json_t *root, const json_t *branch, const char *key) {
    branch = followed(root, branch);
    if (!is_string(json_object_get(branch, "type"), "object") ||
        !lists_string(json_object_get(branch, "required"), key))
        return NULL;
    const json_t *tag = followed(root, json_object_get(json_object_get(branch, "properties"), key));
    const json_t *choices = json_object_get(tag, "enum");
    return json_string_value(json_array_size(choices) == 1 ? json_array_get(choices, 0)
                                                           : json_object_get(tag, "const"));
}

/* The library proves that the branches of a oneOf exclude each other only if none is a reference,
 * and in a discriminated union they all are. */
static bool is_discriminated_union(const json_t *root, const json_t *schema) {
    const json_t *branches = json_object_get(schema, "oneOf");
    const char *key = json_string_value(
        json_object_get(json_object_get(schema, "discriminator"), "propertyName"));
    if (key == NULL || json_object_get(schema, "anyOf") != NULL)
        return false;
    json_t *seen = json_object();
    for (size_t i = 0; i < json_array_size(branches); i++) {
        const char *tag = tag_of(root, json_array_get(branches, i), key);
        if (tag != NULL)
            json_object_set_new(seen, tag, json_true());
    }
    bool distinct = json_object_size(seen) == json_array_size(branches);
    json_decref(seen);
    return distinct;
}

static bool has_no_effect(const char *keyword, const json_t *value) {
    if (strcmp(keyword, "propertyNames") == 0)
        return json_object_size(value) == 1 && is_string(json_object_get(value, "type"), "string");
    return strcmp(keyword, "uniqueItems") == 0 && json_is_false(value);
}

static json_t *tightened_bound(const json_t *bound, double sign) {
    const char *digits = json_big_integer(bound);
    double value = digits != NULL ? strtod(digits, NULL) : json_number_value(bound);
    return sign * value > LARGEST_BOUND ? json_integer((json_int_t)(sign * LARGEST_BOUND))
                                        : json_incref((json_t *)bound);
}

static json_t *rewrite_schema(struct rewrite *rewrite, const json_t *schema);

static json_t *rewrite_each_member(struct rewrite *rewrite, const json_t *members) {
    json_t *result = json_object(), *member;
    const char *name;
    json_object_foreach((json_t *)members, name, member) {
        json_object_set_new(result, name, rewrite_schema(rewrite, member));
    }
    return result;
}

static json_t *rewrite_keyword(struct rewrite *rewrite, const char *keyword, const json_t *value) {
    static const char *const data[] = {"const", "enum", "default", "examples", NULL};
    static const char *const maps[] = {"properties", "patternProperties", "$defs", "definitions",
                                       NULL};
    static const char *const upper_bounds[] = {"maximum", "exclusiveMaximum", NULL};
    static const char *const lower_bounds[] = {"minimum", "exclusiveMinimum", NULL};
    if (is_among(keyword, data))
        return json_incref((json_t *)value);
    if (is_among(keyword, maps) && json_is_object(value))
        return rewrite_each_member(rewrite, value);
    if (is_among(keyword, upper_bounds) || is_among(keyword, lower_bounds))
        return tightened_bound(value, is_among(keyword, upper_bounds) ? 1 : -1);
    if (strcmp(keyword, "$ref") != 0 || !rewrite->moves_root)
        return rewrite_schema(rewrite, value);
    rewrite->references++;
    return pointer_of(value) != NULL ? json_sprintf("#/$defs/" ROOT_NAME "%s", pointer_of(value))
                                     : json_incref((json_t *)value);
}

static json_t *rewrite_schema(struct rewrite *rewrite, const json_t *schema) {
    if (json_is_array(schema)) {
        json_t *result = json_array();
        for (size_t i = 0; i < json_array_size(schema); i++)
            json_array_append_new(result, rewrite_schema(rewrite, json_array_get(schema, i)));
        return result;
    }
    if (!json_is_object(schema))
        return json_incref((json_t *)schema);
    /* A grammar cannot keep the model from writing one name twice, which counts as once. */
    if (json_number_value(json_object_get(schema, "minProperties")) >
        (double)json_array_size(json_object_get(schema, "required")) + 1)
        rewrite->status = status_error(STATUS_UNSUPPORTED,
                                       "minProperties cannot be enforced where it is more than one "
                                       "above the number of required properties");
    json_t *result = json_object(), *value;
    const char *keyword;
    json_object_foreach((json_t *)schema, keyword, value) {
        bool widens =
            strcmp(keyword, "oneOf") == 0 && is_discriminated_union(rewrite->root, schema);
        if (!has_no_effect(keyword, value))
            json_object_set_new(result, widens ? "anyOf" : keyword,
                                rewrite_keyword(rewrite, keyword, value));
    }
    return result;
}

/* Unbounded white space would let a reply run to its limit without saying anything. These options
 * also replace any of the client's, which could ask the library to ignore keywords. */
static json_t *spacing_options(enum json_spacing spacing) {
    if (spacing == SPACING_FREE)
        return json_pack("{s:s}", "whitespace_pattern", " |\\n[ \\t]{0,64}");
    return json_pack("{s:b,s:s,s:s}", "whitespace_flexible", false, "item_separator", ", ?",
                     "key_separator", ": ?");
}

static struct status put_document(struct buffer *out, const json_t *root, const json_t *schema,
                                  enum json_spacing spacing) {
    struct rewrite rewrite = {.root = root, .moves_root = schema != root};
    json_t *document = rewrite_schema(&rewrite, schema);
    if (!json_is_object(document))
        document = json_pack("{s:[o]}", "allOf", document);
    if (rewrite.references > 0) {
        json_t *moved = rewrite_schema(&rewrite, root);
        json_object_del(moved, "$id");
        json_object_del(moved, "id");
        json_object_set_new(document, "$defs", json_pack("{s:o}", ROOT_NAME, moved));
    }
    json_object_set_new(document, "x-guidance", spacing_options(spacing));
    put_template_json(out, document);
    json_decref(document);
    return rewrite.status;
}

void put_schema_item(struct buffer *out, const json_t *root, const json_t *schema,
                     enum json_spacing spacing) {
    buffer_append_text(out, "%json ");
    put_document(out, root, schema, spacing); /* check_schema() has reported any refusal. */
}

/* Some of the library's refusals do not name their keyword, or suggest an option of its own. */
static struct status name_keyword(struct status refusal) {
    static const struct {
        const char *clue, *keyword;
    } causes[] = {
        {"Unknown format", "format"},
        {"regex for integer range", "minimum or maximum"},
        {"regex for float range", "minimum or maximum"},
        {"patternProperty", "patternProperties"},
        {"regex", "pattern"},
        {"Pointer", "$ref"},
        {"Resource", "$ref"},
        {"Anchor", "$ref"},
        {"reference", "$ref"},
    };
    const char *keys = strstr(refusal.message, "Unimplemented keys: ");
    if (keys != NULL)
        return status_error(refusal.code, "these keywords cannot be enforced: %s",
                            strchr(keys, ':') + 2);
    if (strstr(refusal.message, "coerce_one_of") != NULL)
        return status_error(refusal.code,
                            "oneOf cannot be enforced where its branches may overlap; use anyOf");
    for (size_t i = 0; refusal.code == STATUS_UNSUPPORTED && i < sizeof causes / sizeof *causes;
         i++)
        if (strstr(refusal.message, causes[i].clue) != NULL)
            return status_within(refusal, "%s cannot be enforced", causes[i].keyword);
    return refusal;
}

struct status check_schema(struct grammar_compiler *compiler, const json_t *schema) {
    struct buffer document = {0};
    put_template_json(&document, schema);
    size_t bytes = document.length;
    document.length = 0;
    struct status status =
        bytes <= MAX_SOURCE_BYTES
            ? put_document(&document, schema, schema, SPACING_FREE)
            : status_error(STATUS_EXHAUSTED, "the schema has over %d KiB", MAX_SOURCE_BYTES >> 10);
    if (!failed(status))
        status = name_keyword(grammar_check(compiler, SYNTAX_JSON_SCHEMA, &document));
    buffer_free(&document);
    return status;
}
