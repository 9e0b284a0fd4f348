#include "coordinator/api/tool_schema.h"

#include <string.h>

#include "coordinator/text/json/template_json.h"

/* References can form loops and multiply the work at every level, so the walk has a budget that
 * grows only with the size of the tool's definition. */
enum { MAX_SCHEMA_DEPTH = 16, MAX_REFERENCE_BYTES = 256, BUDGET_PER_BYTE = 8 };

static const char *const COMBINERS[] = {"anyOf", "oneOf", "allOf"};

struct walk {
    const json_t *root;
    int64_t budget; /* a visit costs one, and so does a byte that is kept */
};

static bool may_visit(struct walk *walk, int32_t depth) {
    return depth < MAX_SCHEMA_DEPTH && walk->budget-- > 0;
}

/* Follows a reference such as "#/$defs/Name". */
static const json_t *referent(const struct walk *walk, const json_t *schema) {
    const char *path = json_string_value(json_object_get(schema, "$ref"));
    if (path == NULL || strnlen(path, MAX_REFERENCE_BYTES) == MAX_REFERENCE_BYTES || *path++ != '#')
        return NULL;
    const json_t *node = walk->root;
    while (node != NULL && *path == '/') {
        size_t length = strcspn(++path, "/");
        node = json_object_getn(node, path, length);
        path += length;
    }
    return node;
}

static unsigned named_type(const json_t *name) {
    static const struct {
        const char *name;
        unsigned types;
    } known[] = {
        {"string", VALUE_STRING},
        {"integer", VALUE_INTEGER},
        {"null", VALUE_NULL},
        {"boolean", VALUE_BOOLEAN},
        {"array", VALUE_ARRAY},
        {"object", VALUE_OBJECT},
        {"number", VALUE_INTEGER | VALUE_REAL},
    };
    for (size_t i = 0; json_is_string(name) && i < sizeof known / sizeof *known; i++)
        if (strcasecmp(json_string_value(name), known[i].name) == 0)
            return known[i].types;
    return VALUE_ANY;
}

/* 0 if the schema says nothing of its own type. */
static unsigned stated_types(struct walk *walk, const json_t *schema) {
    const json_t *type = json_object_get(schema, "type"), *one = json_object_get(schema, "const");
    if (type != NULL && !json_is_array(type))
        return named_type(type);
    if (type == NULL && one != NULL)
        return value_type_of(one);
    const json_t *list = type != NULL ? type : json_object_get(schema, "enum");
    unsigned types = 0;
    for (size_t i = 0; i < json_array_size(list) && may_visit(walk, 0); i++)
        types |= type != NULL ? named_type(json_array_get(list, i))
                              : value_type_of(json_array_get(list, i));
    return types;
}

static unsigned allowed_types(struct walk *walk, const json_t *schema, int32_t depth) {
    unsigned types = stated_types(walk, schema);
    bool stated = types != 0;
    if (!stated && referent(walk, schema) != NULL && may_visit(walk, depth))
        types = allowed_types(walk, referent(walk, schema), depth + 1);
    for (size_t c = 0; !stated && c < sizeof COMBINERS / sizeof *COMBINERS; c++) {
        const json_t *branches = json_object_get(schema, COMBINERS[c]);
        for (size_t i = 0; i < json_array_size(branches) && may_visit(walk, depth); i++)
            types |= allowed_types(walk, json_array_get(branches, i), depth + 1);
    }
    if (types == 0)
        return VALUE_ANY;
    return json_is_true(json_object_get(schema, "nullable")) ? types | VALUE_NULL : types;
}

static void add_properties(struct walk *walk, const json_t *schema, int32_t depth,
                           struct tool *tool) {
    const char *name;
    json_t *property;
    json_object_foreach(json_object_get(schema, "properties"), name, property) {
        if (tool->parameter_count == MAX_TOOL_PARAMETERS || !may_visit(walk, depth))
            return;
        struct parameter *parameter = add_parameter(tool);
        buffer_append_text(&parameter->name, name);
        walk->budget -= (int64_t)parameter->name.length;
        parameter->types = allowed_types(walk, property, depth);
    }
    if (referent(walk, schema) != NULL && may_visit(walk, depth))
        add_properties(walk, referent(walk, schema), depth + 1, tool);
    for (size_t c = 0; c < sizeof COMBINERS / sizeof *COMBINERS; c++) {
        const json_t *branches = json_object_get(schema, COMBINERS[c]);
        for (size_t i = 0; i < json_array_size(branches) && may_visit(walk, depth); i++)
            add_properties(walk, json_array_get(branches, i), depth + 1, tool);
    }
}

void add_parameters(const json_t *schema, struct tool *tool) {
    struct walk walk = {schema, BUDGET_PER_BYTE * (int64_t)tool->definition.length};
    add_properties(&walk, schema, 0, tool);
}
