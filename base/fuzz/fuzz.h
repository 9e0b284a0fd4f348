/* A fuzz target is linked either with libFuzzer, by tools/fuzz, or with seeded_run.c, as a test. */
#ifndef BASE_FUZZ_FUZZ_H
#define BASE_FUZZ_FUZZ_H

#include <stddef.h>
#include <stdint.h>

/* This path is relative to the root of a checkout, or of a test's files. */
#define FUZZ_MODEL "deploy/demo"

/* A target aborts if it finds a fault. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Swaps, repeats or drops a JSON value or a tag, or changes a byte. Returns the new size. */
size_t mutate_structure(uint8_t *data, size_t size, size_t most, uint64_t *seed);

#endif
