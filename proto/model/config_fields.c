#include "proto/model/config_fields.h"

#include <float.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct status refuse_field(const char *name, const json_t *value, const char *wanted) {
    if (value == NULL)
        return status_error(STATUS_INVALID, "%s is missing; it must be %s", name, wanted);
    char *text = json_dumps(value, JSON_ENCODE_ANY | JSON_COMPACT | JSON_REAL_PRECISION(9));
    struct status status = status_error(STATUS_UNSUPPORTED, "%s is %.80s; it must be %s", name,
                                        text != NULL ? text : "unreadable", wanted);
    free(text);
    return status;
}

bool is_word(const json_t *value, const char *word) {
    return json_is_string(value) && strcmp(json_string_value(value), word) == 0;
}

struct status check_settings(const json_t *object, const struct setting *settings) {
    for (const struct setting *setting = settings; setting->name != NULL; setting++) {
        const json_t *value = json_object_get(object, setting->name);
        json_t *wanted = json_loads(setting->json, JSON_DECODE_ANY, NULL);
        bool fine = value != NULL ? json_equal(value, wanted) : !setting->required;
        json_decref(wanted);
        if (!fine)
            return refuse_field(setting->name, value, setting->json);
    }
    return status_ok();
}

struct status check_size(const json_t *object, const char *name, int32_t size) {
    const json_t *value = json_object_get(object, name);
    if (json_is_integer(value) && json_integer_value(value) == size)
        return status_ok();
    char wanted[16];
    snprintf(wanted, sizeof wanted, "%d", size);
    return refuse_field(name, value, wanted);
}

struct status read_size(const json_t *object, const char *name, int32_t granule, int32_t most,
                        int32_t *size) {
    const json_t *value = json_object_get(object, name);
    json_int_t number = json_integer_value(value);
    if (number >= granule && number <= most && number % granule == 0) {
        *size = (int32_t)number;
        return status_ok();
    }
    char wanted[64];
    if (granule == 1)
        snprintf(wanted, sizeof wanted, "a whole number from 1 to %d", most);
    else
        snprintf(wanted, sizeof wanted, "a multiple of %d, from %d to %d", granule, granule, most);
    return refuse_field(name, value, wanted);
}

struct status read_positive(const json_t *object, const char *name, float *number) {
    const json_t *value = json_object_get(object, name);
    double real = json_number_value(value);
    if (real < FLT_MIN || real > FLT_MAX)
        return refuse_field(name, value, "a positive number");
    *number = (float)real;
    return status_ok();
}
