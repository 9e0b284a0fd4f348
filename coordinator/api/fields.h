/* These read a request's JSON object. An absent or null field leaves its output as it was. */
#ifndef COORDINATOR_API_FIELDS_H
#define COORDINATOR_API_FIELDS_H

#include <jansson.h>

#include "base/buffer.h"
#include "coordinator/engine/model.h"

struct fields {
    const json_t *object;
    const char *last;              /* the field last asked for: after a failure, the one at fault */
    const atomic_int *token_limit; /* for each prompt of a body, or NULL; see struct token_list */
    bool lacks_tower;              /* The workers have loaded no vision tower. */
    /* With the first, the reading of a body fails at an image that has to be decoded, and sets the
     * second. Its reader can then try again on a thread that has the time. */
    bool defers_decoding, needs_decoding;
    bool
        lacks_memory; /* The reading failed for want of memory, and through no fault of the body. */
};

/* A feature that is not built, and the values that amount to not asking for it. */
struct unbuilt_field {
    const char *name;
    const char *neutral; /* a JSON array; null is always neutral */
};

/* NULL for a field that is absent or null. `name` must outlive `fields`. */
const json_t *field(struct fields *fields, const char *name);

struct status field_switch(struct fields *fields, const char *name, bool *value);
struct status field_integer(struct fields *fields, const char *name, int64_t least, int64_t most,
                            int64_t *value);
struct status field_number(struct fields *fields, const char *name, double least, double most,
                           double *value);

/* Appends the string. */
struct status field_text(struct fields *fields, const char *name, struct buffer *text);
struct status required_text(struct fields *fields, const char *name, struct buffer *text);

/* A string that names a kind or a choice. It is "" where the field is anything else. */
const char *field_word(struct fields *fields, const char *name);

/* Whether `word` is in a list such as "one two three". */
bool is_one_of(const char *word, const char *list);

typedef struct status object_reader(struct fields *object, void *context);

/* Read an object, or each of an array of them. A failure's message gains the path to its cause. */
struct status with_object(struct fields *fields, const char *name, object_reader *read,
                          void *context);
struct status for_each_object(struct fields *fields, const char *name, object_reader *read,
                              void *context);

/* The table ends with a NULL name. */
struct status refuse_unbuilt(struct fields *fields, const struct unbuilt_field *table);

/* Both fill an empty list, which the caller frees whatever the outcome. */
struct status read_token_ids(const struct model *model, const char *name, const json_t *array,
                             struct token_list *tokens);
struct status read_text_tokens(const struct model *model, const char *name, const json_t *string,
                               struct token_list *tokens);

#endif
