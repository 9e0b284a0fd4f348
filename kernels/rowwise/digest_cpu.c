#include "kernels/device/device.h"

void digest_cpu(struct device *device, const struct digest_args *args) {
    (void)device;
    for (int i = 0; i < MAX_DIGEST_RANGES; i++) {
        const struct digest_range *range = &args->ranges[i];
        uint64_t key = digest_key_of(range->number, args->first_row), word;
        for (size_t place = 0; place < range->bytes / sizeof word; place++) {
            memcpy(&word, (const char *)range->memory + place * sizeof word, sizeof word);
            *range->digest += digest_term(key, place, word);
        }
    }
}
