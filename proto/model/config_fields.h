/* These functions check the fields of a model's config. A failure names the field and its value. */
#ifndef PROTO_MODEL_CONFIG_FIELDS_H
#define PROTO_MODEL_CONFIG_FIELDS_H

#include <jansson.h>

#include "base/status.h"

enum { WIDTH_GRANULE = 128 }; /* The GEMMs take inputs in multiples of this. */

/* Lockstep implements such a field for one value only. */
struct setting {
    const char *name, *json;
    bool required; /* Otherwise a field that is absent has this value. */
};

/* `value` may be NULL. */
struct status refuse_field(const char *name, const json_t *value, const char *wanted);

bool is_word(const json_t *value, const char *word);

/* `settings` ends with an empty one. */
struct status check_settings(const json_t *object, const struct setting *settings);

struct status check_size(const json_t *object, const char *name, int32_t size);

/* Reads a positive multiple of `granule`. */
struct status read_size(const json_t *object, const char *name, int32_t granule, int32_t most,
                        int32_t *size);

struct status read_positive(const json_t *object, const char *name, float *number);

#endif
