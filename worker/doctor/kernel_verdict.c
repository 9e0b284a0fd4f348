#include "worker/doctor/kernel_verdict.h"

#include <inttypes.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

enum { RECORD_VERSION = 1, RECORD_NAME_BYTES = 64 };

/* Each kind has a file of its own, so that of two workers on one host, the one that passes cannot
 * overwrite the other's failure. */
static void name_record(const struct verdict_key *key, enum verdict_kind kind,
                        char name[RECORD_NAME_BYTES]) {
    uint64_t hash = XXH64(key->device, strlen(key->device), key->build);
    hash = XXH64(key->driver, strlen(key->driver), hash);
    snprintf(name, RECORD_NAME_BYTES, "%skernels-%016" PRIx64 "-%s.json",
             key->cases == SCALED_CASES ? "scaled-" : "", hash,
             kind == VERDICT_PASSED ? "passed" : "failed");
}

/* Gives NULL if a text is not UTF-8. */
static json_t *make_record(const struct verdict_key *key, const char *failure) {
    char build[20];
    snprintf(build, sizeof build, "%016" PRIx64, key->build);
    return json_pack("{s:i, s:s, s:s, s:s, s:s?}", "version", RECORD_VERSION, "build", build,
                     "device", key->device, "driver", key->driver, "failure", failure);
}

/* A record counts only if it is just what this program would have written. */
static bool read_record(const struct verdict_key *key, enum verdict_kind kind,
                        struct kernel_verdict *verdict) {
    char name[RECORD_NAME_BYTES];
    name_record(key, kind, name);
    if (failed(user_cache_path(name, verdict->path)))
        return false;
    json_t *record = json_load_file(verdict->path, 0, NULL);
    const char *failure = json_string_value(json_object_get(record, "failure"));
    json_t *expected = make_record(key, failure);
    bool is_sound = json_equal(record, expected) && (failure != NULL) == (kind == VERDICT_FAILED);
    if (is_sound) {
        verdict->kind = kind;
        snprintf(verdict->failure, sizeof verdict->failure, "%s", failure ? failure : "");
    }
    json_decref(expected);
    json_decref(record);
    return is_sound;
}

struct kernel_verdict verdict_recall(const struct verdict_key *key) {
    struct kernel_verdict verdict = {.kind = VERDICT_UNKNOWN};
    if (!read_record(key, VERDICT_FAILED, &verdict))
        read_record(key, VERDICT_PASSED, &verdict);
    return verdict;
}

struct status verdict_remember(const struct verdict_key *key, const char *failure) {
    if (key->build == 0)
        return status_error(STATUS_IO, "this program's file cannot be read, to tell its build");
    json_t *record = make_record(key, failure);
    char *text = json_dumps(record, JSON_INDENT(2)), name[RECORD_NAME_BYTES];
    name_record(key, failure ? VERDICT_FAILED : VERDICT_PASSED, name);
    struct status status = text ? user_cache_write(name, text, strlen(text))
                                : status_error(STATUS_INVALID, "its text is not UTF-8");
    free(text);
    json_decref(record);
    return status;
}
