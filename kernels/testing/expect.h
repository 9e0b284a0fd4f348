/* What a case may demand. These are spelt as cmocka's are, but end the case with a status, so that
 * a worker can run it without that library. */
#ifndef KERNELS_TESTING_EXPECT_H
#define KERNELS_TESTING_EXPECT_H

#include <stdint.h>
#include <stdio.h>
#include <string.h>

#include "base/status.h"

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

__attribute__((noreturn, format(printf, 3, 4))) void fail_case(const char *file, int line,
                                                               const char *format, ...);

/* Ends a case that cannot be run, which says nothing about its kernels. */
__attribute__((noreturn)) void abandon_case(struct status cause);

/* Ends a case that has only large sizes. */
__attribute__((noreturn)) void skip(void);

#define fail_msg(...) fail_case(__FILE__, __LINE__, __VA_ARGS__)
#define print_message(...) printf(__VA_ARGS__)

#define assert_true(condition) ((condition) ? (void)0 : fail_msg("%s is false", #condition))
#define assert_int_not_equal(a, b) assert_true((intmax_t)(a) != (intmax_t)(b))
#define assert_memory_equal(a, b, bytes) assert_true(memcmp(a, b, bytes) == 0)

#define assert_in_range(value, least, most)                                                        \
    expect_range(__FILE__, __LINE__, #value, (intmax_t)(value), (intmax_t)(least), (intmax_t)(most))
#define assert_int_equal(value, expected)                                                          \
    expect_equal(__FILE__, __LINE__, #value, (intmax_t)(value), (intmax_t)(expected))
#define assert_ok(status) expect_status(__FILE__, __LINE__, status, NULL)
#define assert_fails_with(status, text) expect_status(__FILE__, __LINE__, status, text)

static inline void expect_range(const char *file, int line, const char *name, intmax_t value,
                                intmax_t least, intmax_t most) {
    if (value < least || value > most)
        fail_case(file, line, "%s is %jd, outside %jd to %jd", name, value, least, most);
}

static inline void expect_equal(const char *file, int line, const char *name, intmax_t value,
                                intmax_t expected) {
    if (value != expected)
        fail_case(file, line, "%s is %jd, not %jd", name, value, expected);
}

/* A failure that holds `text`, or with NULL a success. */
static inline void expect_status(const char *file, int line, struct status status,
                                 const char *text) {
    if (text == NULL && status.code == STATUS_EXHAUSTED)
        abandon_case(status);
    if (text == NULL && failed(status))
        fail_case(file, line, "%s", status.message);
    if (text != NULL && (!failed(status) || strstr(status.message, text) == NULL))
        fail_case(file, line, "expected a failure with \"%s\", got \"%s\"", text, status.message);
}

#endif
