/* JSON as the chat template spells it, which is as Python's json.dumps(ensure_ascii=False) does. */
#ifndef COORDINATOR_TEXT_JSON_TEMPLATE_JSON_H
#define COORDINATOR_TEXT_JSON_TEMPLATE_JSON_H

#include "base/buffer.h"

struct json_t;

/* Bits, since a schema may allow several. */
enum value_type {
    VALUE_STRING = 1 << 0,
    VALUE_INTEGER = 1 << 1,
    VALUE_REAL = 1 << 2,
    VALUE_BOOLEAN = 1 << 3,
    VALUE_NULL = 1 << 4,
    VALUE_ARRAY = 1 << 5,
    VALUE_OBJECT = 1 << 6,
    VALUE_ANY = (1 << 7) - 1,
};

enum value_type value_type_of(const struct json_t *value);

void put_template_json(struct buffer *out, const struct json_t *value);

#endif
