#include "coordinator/tuning/race_record.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <xxhash.h>

#include "base/host/user_cache.h"

enum { RECORD_NAME_BYTES = 32 };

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

static void name_record(uint64_t key, char name[RECORD_NAME_BYTES]) {
    snprintf(name, RECORD_NAME_BYTES, "race-%016" PRIx64, key);
}

bool race_record_load(uint64_t key, struct race_prices *prices) {
    char name[RECORD_NAME_BYTES], path[PATH_MAX];
    name_record(key, name);
    FILE *file = failed(user_cache_path(name, path)) ? NULL : fopen(path, "rb");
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
    char name[RECORD_NAME_BYTES];
    name_record(key, name);
    struct record record = {*prices, XXH64(prices, sizeof *prices, key)};
    return user_cache_write(name, &record, sizeof record);
}
