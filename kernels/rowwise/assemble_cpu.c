#include "kernels/rowwise/assemble.h"

static void join(const struct assemble_args *args) {
    size_t row_bytes = args->bounds[args->ranks];
    char *whole = args->whole;
    for (int32_t rank = 0; rank < args->ranks; rank++) {
        size_t part_bytes = args->bounds[rank + 1] - args->bounds[rank];
        for (int32_t row = 0; row < args->rows; row++)
            memcpy(whole + row * row_bytes + args->bounds[rank],
                   (const char *)args->parts[rank] + row * part_bytes, part_bytes);
    }
    for (size_t place = 0; place < args->rows * row_bytes / sizeof(uint64_t); place++) {
        uint64_t word;
        memcpy(&word, whole + place * sizeof word, sizeof word);
        *args->digest += digest_term(args->key, place, word);
    }
}

void assemble_cpu(struct device *device, const struct assemble_args *args) {
    (void)device;
    join(args);
    if (args->also)
        join(args->also);
}
