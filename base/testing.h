/* This header includes cmocka after what cmocka needs, and adds helpers for tests of host code. */
#ifndef BASE_TESTING_H
#define BASE_TESTING_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "base/status.h"

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

#define TEST(name) static void name(void **state __attribute__((unused)))

static inline void assert_ok(struct status status) {
    if (failed(status))
        fail_msg("failed with \"%s\"", status.message);
}

static inline void assert_fails_with(struct status status, const char *text) {
    if (!failed(status) || strstr(status.message, text) == NULL)
        fail_msg("expected a failure with \"%s\", got \"%s\"", text, status.message);
}

/* SplitMix64 gives the same numbers for one seed on every machine. */
static inline int32_t random_below(uint64_t *seed, int32_t limit) {
    uint64_t bits = *seed += UINT64_C(0x9E3779B97F4A7C15);
    bits = (bits ^ bits >> 30) * UINT64_C(0xBF58476D1CE4E5B9);
    bits = (bits ^ bits >> 27) * UINT64_C(0x94D049BB133111EB);
    return (int32_t)((bits ^ bits >> 31) % (uint64_t)limit);
}

#endif
