/* Checks on the fields of a model's config, whose failures name the field and its value. */
#ifndef PROTO_MODEL_CONFIG_FIELDS_H
#define PROTO_MODEL_CONFIG_FIELDS_H

#include <jansson.h>

#include "base/status.h"

/* A field that Lockstep implements for one value only. */
struct setting {
    const char *name, *json;
    bool required; /* else absence means this value */
};

/* `value` may be NULL. */
struct status refuse_field(const char *name, const json_t *value, const char *wanted);

bool is_word(const json_t *value, const char *word);

/* `settings` ends with an empty one. */
struct status check_settings(const json_t *object, const struct setting *settings);

#endif
