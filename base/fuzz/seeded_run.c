/* This program runs a fuzz target on each file that is named, and on the same mutants of it every
 * time. */
#include <stdio.h>

#include "base/alloc.h"
#include "base/fuzz/fuzz.h"
#include "base/testing.h"

enum { MAX_INPUT_BYTES = 8192, ROUNDS = 100, MUTATIONS_IN_A_ROW = 4 };

/* An allocation of the exact size lets ASan see a read past the end. */
static void run(const uint8_t *data, size_t size) {
    uint8_t *exact = allocate(size, 1);
    memcpy(exact, data, size);
    LLVMFuzzerTestOneInput(exact, size);
    free(exact);
}

int main(int argc, char **argv) {
    INVARIANT(argc > 1);
    for (int i = 1; i < argc; i++) {
        uint8_t sample[MAX_INPUT_BYTES], data[MAX_INPUT_BYTES];
        FILE *file = fopen(argv[i], "rb");
        INVARIANT(file != NULL);
        size_t sample_size = fread(sample, 1, sizeof sample, file);
        fclose(file);
        printf("%s\n", argv[i]);
        run(sample, sample_size);
        uint64_t seed = 1;
        for (int32_t round = 0; round < ROUNDS; round++) {
            size_t size = sample_size;
            memcpy(data, sample, size);
            for (int32_t step = 0; step < MUTATIONS_IN_A_ROW; step++) {
                size = mutate_structure(data, size, sizeof data, &seed);
                run(data, size);
            }
        }
    }
    return 0;
}
