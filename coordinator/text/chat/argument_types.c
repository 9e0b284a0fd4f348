#include "coordinator/text/chat/argument_types.h"

#include <string.h>

#include "coordinator/text/chat/schema_reference.h"
#include "coordinator/text/json/template_json.h"

enum { MAX_SCHEMA_DEPTH = 64, VISITS_PER_NAME = 1 << 12 };

/* A set of types is empty where a schema rules the value out. UNSTATED is the set of a schema that
 * says nothing: it allows every type, and its extra bit is lost in any real intersection. */
enum { UNSTATED = 2 * VALUE_ANY + 1 };

/* One question about one argument. It is asked either of the schemas of the whole call, or of the
 * schemas of a value; the two combine their branches alike. */
struct walk {
    struct written_call *call;
    const struct buffer *key;
    const struct written_argument *value; /* may be NULL */
    /* This gives what a schema says itself, without its references and branches. */
    unsigned (*own_types)(struct walk *walk, const json_t *schema);
    bool of_call;
    bool heeds_siblings;
    int32_t choices;   /* how many unions and conditions the walk is inside */
    bool disagreement; /* between the branches of one of them */
    const json_t *path[MAX_SCHEMA_DEPTH];
    int32_t depth;
};

static unsigned types_under(struct walk *walk, const json_t *schema);

static bool may_visit(struct walk *walk) {
    return walk->call->budget-- > 0;
}

/* In a call's union, a branch that does not know the argument has no say in its type. */
static unsigned either(struct walk *walk, unsigned a, unsigned b) {
    walk->disagreement = walk->disagreement || (a != b && a != 0 && b != 0);
    if (walk->of_call && a != 0 && b != 0 && (a == UNSTATED || b == UNSTATED))
        return a & b;
    return a | b;
}

static unsigned union_types(struct walk *walk, const json_t *branches) {
    unsigned types = json_array_size(branches) > 0 ? 0 : UNSTATED;
    walk->choices++;
    for (size_t i = 0; i < json_array_size(branches); i++) {
        if (!may_visit(walk)) {
            types = UNSTATED;
            break;
        }
        types = either(walk, types, types_under(walk, json_array_get(branches, i)));
    }
    walk->choices--;
    return types;
}

static unsigned conditional_types(struct walk *walk, const json_t *schema) {
    const json_t *condition = json_object_get(schema, "if");
    if (condition == NULL || !walk->of_call)
        return UNSTATED;
    walk->choices++;
    bool may_hold = types_under(walk, condition) != 0;
    bool holds = may_hold && walk->heeds_siblings && walk->call->complete;
    unsigned then = may_hold ? types_under(walk, json_object_get(schema, "then")) : 0;
    unsigned otherwise = holds ? 0 : types_under(walk, json_object_get(schema, "else"));
    walk->choices--;
    return either(walk, then, otherwise);
}

static bool may_enter(struct walk *walk, const json_t *schema) {
    for (int32_t i = 0; i < walk->depth; i++)
        if (walk->path[i] == schema)
            return false;
    return json_is_object(schema) && walk->depth < MAX_SCHEMA_DEPTH && may_visit(walk);
}

static unsigned types_under(struct walk *walk, const json_t *schema) {
    if (!may_enter(walk, schema))
        return json_is_false(schema) ? 0 : UNSTATED;
    walk->path[walk->depth++] = schema;
    unsigned types = walk->own_types(walk, schema);
    const char *reference = json_string_value(json_object_get(schema, "$ref"));
    if (types != 0 && reference != NULL)
        types &= types_under(walk,
                             resolve_reference(walk->call->schema, reference, &walk->call->budget));
    const json_t *all = json_object_get(schema, "allOf");
    for (size_t i = 0; types != 0 && i < json_array_size(all) && may_visit(walk); i++)
        types &= types_under(walk, json_array_get(all, i));
    if (types != 0)
        types &= union_types(walk, json_object_get(schema, "anyOf")) &
                 union_types(walk, json_object_get(schema, "oneOf")) &
                 conditional_types(walk, schema);
    walk->depth--;
    bool nullable = !walk->of_call && json_is_true(json_object_get(schema, "nullable"));
    return nullable ? types | VALUE_NULL : types;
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
    return UNSTATED;
}

/* The text is borrowed, and is empty if the value is not a string. */
static struct buffer text_of(const json_t *value) {
    return (struct buffer){(char *)json_string_value(value), json_string_length(value), 0};
}

/* A constant allows its own type, unless the value is known and is another. */
static unsigned constant_type(const json_t *constant, const struct written_argument *value) {
    struct buffer text = text_of(constant);
    bool fits = value == NULL || (json_is_string(constant) ? buffer_equals(&text, &value->text)
                                                           : json_equal(constant, value->json));
    return fits ? value_type_of(constant) : 0;
}

static unsigned own_value_types(struct walk *walk, const json_t *schema) {
    const json_t *type = json_object_get(schema, "type"), *list = json_object_get(schema, "enum");
    unsigned types = json_array_size(type) > 0 ? 0 : named_type(type);
    for (size_t i = 0; i < json_array_size(type); i++)
        types |= may_visit(walk) ? named_type(json_array_get(type, i)) : UNSTATED;
    unsigned listed = json_array_size(list) > 0 ? 0 : UNSTATED;
    for (size_t i = 0; i < json_array_size(list) && listed != UNSTATED; i++)
        listed |= may_visit(walk) ? constant_type(json_array_get(list, i), walk->value) : UNSTATED;
    const json_t *constant = json_object_get(schema, "const");
    return types & listed & (constant != NULL ? constant_type(constant, walk->value) : UNSTATED);
}

static unsigned value_types(struct written_call *call, const json_t *schema,
                            const struct written_argument *value) {
    return types_under(&(struct walk){.call = call, .value = value, .own_types = own_value_types},
                       schema);
}

static const json_t *property(const json_t *schema, const struct buffer *key) {
    return json_object_getn(json_object_get(schema, "properties"),
                            key->length > 0 ? key->bytes : "", key->length);
}

/* Patterns are not matched, so a key that is not listed may have the type of any of them. */
static unsigned member_types(struct walk *walk, const json_t *schema, const struct buffer *key,
                             const struct written_argument *value) {
    if (property(schema, key) != NULL)
        return value_types(walk->call, property(schema, key), value);
    const json_t *others = json_object_get(schema, "additionalProperties");
    json_t *patterns = json_object_get(schema, "patternProperties");
    unsigned types = others == NULL && json_object_size(patterns) > 0
                         ? 0
                         : value_types(walk->call, others, value);
    for (void *at = json_object_iter(patterns); at != NULL && types != UNSTATED;
         at = json_object_iter_next(patterns, at))
        types |=
            may_visit(walk) ? value_types(walk->call, json_object_iter_value(at), value) : UNSTATED;
    return types;
}

static bool has_argument(struct walk *walk, const json_t *name) {
    struct buffer key = text_of(name);
    for (int32_t i = 0; i < walk->call->count; i++)
        if (!may_visit(walk) || buffer_equals(&walk->call->arguments[i].key, &key))
            return true;
    return false;
}

/* Whether the arguments so far can belong to a call that follows `schema`. */
static bool fits_arguments(struct walk *walk, const json_t *schema) {
    const struct written_call *call = walk->call;
    for (int32_t i = 0; i < call->count && may_visit(walk); i++) {
        const struct written_argument *argument = &call->arguments[i];
        unsigned possible = VALUE_STRING | (argument->json ? value_type_of(argument->json) : 0);
        if ((member_types(walk, schema, &argument->key, argument) & possible) == 0)
            return false;
    }
    const json_t *required = json_object_get(schema, "required");
    for (size_t i = 0; call->complete && i < json_array_size(required) && may_visit(walk); i++)
        if (!has_argument(walk, json_array_get(required, i)))
            return false;
    return true;
}

static unsigned own_call_types(struct walk *walk, const json_t *schema) {
    if (walk->heeds_siblings && walk->choices > 0 && !fits_arguments(walk, schema))
        return 0;
    return member_types(walk, schema, walk->key, walk->value);
}

struct argument_types argument_types(struct written_call *call, const struct buffer *key,
                                     const struct written_argument *value) {
    struct walk walk = {.call = call,
                        .key = key,
                        .value = value,
                        .own_types = own_call_types,
                        .of_call = true,
                        .heeds_siblings = true};
    unsigned types = types_under(&walk, call->schema);
    /* A call that breaks its schema is typed as well as the key alone allows. */
    if (types == 0) {
        walk.value = NULL;
        walk.heeds_siblings = false;
        types = types_under(&walk, call->schema);
    }
    return (struct argument_types){types != 0 ? types & VALUE_ANY : VALUE_ANY,
                                   walk.disagreement && !call->complete};
}

static unsigned own_listing(struct walk *walk, const json_t *schema) {
    const json_t *required = json_object_get(schema, "required");
    for (size_t i = 0; i < json_array_size(required) && may_visit(walk); i++) {
        struct buffer name = text_of(json_array_get(required, i));
        if (buffer_equals(&name, walk->key))
            return VALUE_ANY;
    }
    return property(schema, walk->key) != NULL ? VALUE_ANY : UNSTATED;
}

bool names_parameter(const json_t *schema, const struct buffer *key) {
    struct written_call call = {.schema = schema, .budget = VISITS_PER_NAME};
    struct walk walk = {.call = &call, .key = key, .own_types = own_listing, .of_call = true};
    return types_under(&walk, schema) == VALUE_ANY;
}
