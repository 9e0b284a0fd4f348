#include "coordinator/api/fields.h"

#include <inttypes.h>
#include <string.h>

#include "base/alloc.h"

const json_t *field(struct fields *fields, const char *name) {
    fields->last = name;
    const json_t *value = json_object_get(fields->object, name);
    return json_is_null(value) ? NULL : value;
}

struct status field_switch(struct fields *fields, const char *name, bool *value) {
    const json_t *given = field(fields, name);
    if (given == NULL)
        return status_ok();
    if (!json_is_boolean(given))
        return status_error(STATUS_INVALID, "%s must be true or false", name);
    *value = json_is_true(given);
    return status_ok();
}

struct status field_integer(struct fields *fields, const char *name, int64_t least, int64_t most,
                            int64_t *value) {
    const json_t *given = field(fields, name);
    if (given == NULL)
        return status_ok();
    /* Clients whose numbers are all doubles may write 12.0. */
    double real = json_real_value(given);
    bool whole =
        json_is_real(given) && real > -0x1p53 && real < 0x1p53 && real == (double)(int64_t)real;
    int64_t number = whole ? (int64_t)real : json_integer_value(given);
    if (!(whole || json_is_integer(given)) || number < least || number > most)
        return status_error(STATUS_INVALID, "%s must be an integer from %" PRId64 " to %" PRId64,
                            name, least, most);
    *value = number;
    return status_ok();
}

struct status field_number(struct fields *fields, const char *name, double least, double most,
                           double *value) {
    const json_t *given = field(fields, name);
    if (given == NULL)
        return status_ok();
    double number = json_number_value(given);
    if (!json_is_number(given) || number < least || number > most)
        return status_error(STATUS_INVALID, "%s must be a number from %g to %g", name, least, most);
    *value = number;
    return status_ok();
}

struct status field_text(struct fields *fields, const char *name, struct buffer *text) {
    return field(fields, name) != NULL ? required_text(fields, name, text) : status_ok();
}

struct status required_text(struct fields *fields, const char *name, struct buffer *text) {
    const json_t *given = field(fields, name);
    if (!json_is_string(given))
        return status_error(STATUS_INVALID, "%s must be a string", name);
    buffer_append(text, json_string_value(given), json_string_length(given));
    return status_ok();
}

const char *field_word(struct fields *fields, const char *name) {
    const json_t *given = field(fields, name);
    return json_is_string(given) ? json_string_value(given) : "";
}

bool is_one_of(const char *word, const char *list) {
    while (*list != '\0') {
        size_t length = strcspn(list, " ");
        if (strncmp(word, list, length) == 0 && word[length] == '\0')
            return true;
        list += length + (list[length] == ' ');
    }
    return false;
}

struct status with_object(struct fields *fields, const char *name, object_reader *read,
                          void *context) {
    struct fields inner = {.object = field(fields, name)};
    if (inner.object == NULL)
        return status_ok();
    if (!json_is_object(inner.object))
        return status_error(STATUS_INVALID, "%s must be an object", name);
    return status_within(read(&inner, context), "%s", name);
}

struct status for_each_object(struct fields *fields, const char *name, object_reader *read,
                              void *context) {
    const json_t *array = field(fields, name);
    if (array != NULL && !json_is_array(array))
        return status_error(STATUS_INVALID, "%s must be an array", name);
    for (size_t i = 0; i < json_array_size(array); i++) {
        struct fields item = {.object = json_array_get(array, i)};
        if (!json_is_object(item.object))
            return status_error(STATUS_INVALID, "%s[%zu] must be an object", name, i);
        TRY(status_within(read(&item, context), "%s[%zu]", name, i));
    }
    return status_ok();
}

/* Unlike json_equal(), takes 1 and 1.0 for the same. */
static bool same_value(const json_t *a, const json_t *b) {
    if (json_is_number(a) && json_is_number(b))
        return json_number_value(a) == json_number_value(b);
    return json_equal(a, b);
}

static bool is_neutral(const json_t *value, const char *neutral) {
    json_t *choices = json_loads(neutral, 0, NULL);
    INVARIANT(json_is_array(choices));
    bool found = false;
    for (size_t i = 0; i < json_array_size(choices); i++)
        found = found || same_value(value, json_array_get(choices, i));
    json_decref(choices);
    return found;
}

struct status refuse_unbuilt(struct fields *fields, const struct unbuilt_field *table) {
    for (const struct unbuilt_field *entry = table; entry->name != NULL; entry++) {
        const json_t *value = field(fields, entry->name);
        if (value != NULL && !is_neutral(value, entry->neutral))
            return status_error(STATUS_UNSUPPORTED,
                                "%s is not supported with this value; leave it out", entry->name);
    }
    return status_ok();
}

struct status read_token_ids(const struct model *model, const char *name, const json_t *array,
                             struct token_list *tokens) {
    if (!json_is_array(array))
        return status_error(STATUS_INVALID, "%s must be an array of token ids", name);
    size_t count = json_array_size(array);
    tokens->ids = allocate(count, sizeof *tokens->ids);
    tokens->capacity = (int32_t)count;
    for (size_t i = 0; i < count; i++) {
        const json_t *entry = json_array_get(array, i);
        if (!json_is_integer(entry))
            return status_error(STATUS_INVALID, "%s[%zu] is not a token id", name, i);
        int64_t id = json_integer_value(entry);
        if (id < 0 || id >= model->shape.vocabulary)
            return status_error(STATUS_INVALID,
                                "%s[%zu]: token id %" PRId64 " is out of range (0 to %d)", name, i,
                                id, model->shape.vocabulary - 1);
        tokens->ids[tokens->count++] = (int32_t)id;
    }
    return status_ok();
}

struct status read_text_tokens(const struct model *model, const char *name, const json_t *string,
                               struct token_list *tokens) {
    if (!json_is_string(string))
        return status_error(STATUS_INVALID, "%s must be a string", name);
    return status_within(tokenizer_encode(model->tokenizer, json_string_value(string),
                                          json_string_length(string), ADDED_TOKENS_RECOGNISED,
                                          tokens),
                         "%s", name);
}
