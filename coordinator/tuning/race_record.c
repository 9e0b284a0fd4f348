#include "coordinator/tuning/race_record.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <xxhash.h>

/* A half-written record fails its checksum like any other damage. */
struct record {
    struct race_prices prices;
    uint64_t checksum;
};

uint64_t race_key(uint64_t key, const struct hello *hello, struct precision precision,
                  int32_t max_rows) {
    uint64_t facts[] = {hello->build_fingerprint, hello->shape_fingerprint,
                        hello->tensors_fingerprint,
                        XXH64(precision.settings, sizeof precision.settings, 0),
                        (uint64_t)MIN(max_rows, MAX_DECODE_ROWS)};
    return XXH64(facts, sizeof facts, XXH64(hello->device_name, strlen(hello->device_name), key));
}

static bool record_path(uint64_t key, char path[PATH_MAX]) {
    const char *base = getenv("XDG_CACHE_HOME"), *folder = "lockstep";
    if (base == NULL || base[0] == '\0') {
        base = getenv("HOME");
        folder = ".cache/lockstep";
    }
    return base != NULL &&
           snprintf(path, PATH_MAX, "%s/%s/race-%016" PRIx64, base, folder, key) < PATH_MAX;
}

bool race_record_load(uint64_t key, struct race_prices *prices) {
    char path[PATH_MAX];
    FILE *file = record_path(key, path) ? fopen(path, "rb") : NULL;
    if (file == NULL)
        return false;
    struct record record;
    bool whole = fread(&record, sizeof record, 1, file) == 1 &&
                 record.checksum == XXH64(&record.prices, sizeof record.prices, key);
    fclose(file);
    if (whole)
        *prices = record.prices;
    return whole;
}

struct status race_record_save(uint64_t key, const struct race_prices *prices) {
    char path[PATH_MAX];
    if (!record_path(key, path))
        return status_error(STATUS_IO, "neither XDG_CACHE_HOME nor HOME names a folder");
    for (char *slash = strchr(path + 1, '/'); slash != NULL; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        mkdir(path, S_IRWXU);
        *slash = '/';
    }
    struct record record = {*prices, XXH64(prices, sizeof *prices, key)};
    FILE *file = fopen(path, "wb");
    bool written = file != NULL && fwrite(&record, sizeof record, 1, file) == 1;
    if (file == NULL || fclose(file) != 0 || !written)
        return status_error(STATUS_IO, "cannot write %.300s: %s", path, strerror(errno));
    return status_ok();
}
