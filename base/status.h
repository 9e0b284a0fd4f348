/* A status is the project's one result type. Bad input returns a status; a broken invariant
 * aborts. */
#ifndef BASE_STATUS_H
#define BASE_STATUS_H

#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

enum status_code {
    STATUS_OK,
    STATUS_INVALID,     /* The input is malformed or inconsistent. */
    STATUS_UNSUPPORTED, /* The input is well formed, but asks for what Lockstep does not do. */
    STATUS_EXHAUSTED,   /* Memory ran out, or a stated limit was reached. */
    STATUS_IO,          /* A file, socket or device failed. */
    STATUS_ABORTED,     /* The group gave up on this work. */
};

enum { STATUS_MESSAGE_BYTES = 508 };

/* The message names the file, field or rank at fault and, where there is one, the remedy. */
struct status {
    enum status_code code;
    char message[STATUS_MESSAGE_BYTES];
};

static inline struct status status_ok(void) {
    struct status status;
    status.code = STATUS_OK;
    status.message[0] = '\0';
    return status;
}

static inline bool failed(struct status status) {
    return status.code != STATUS_OK;
}

void status_format(struct status *status, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* Makes a failure. This is a macro so that static analysis can see that the code is not
 * STATUS_OK. */
#define status_error(error_code, ...)                                                              \
    __extension__({                                                                                \
        struct status error_;                                                                      \
        status_format(&error_, __VA_ARGS__);                                                       \
        error_.code = (error_code);                                                                \
        error_;                                                                                    \
    })

/* Puts "context: " before a failure's message; passes success through. */
struct status status_within(struct status status, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

#define TRY(expression)                                                                            \
    do {                                                                                           \
        struct status tried_ = (expression);                                                       \
        if (tried_.code != STATUS_OK)                                                              \
            return tried_;                                                                         \
    } while (0)

__attribute__((noreturn)) void invariant_broken(const char *file, int line, const char *condition);

/* Every build checks its invariants. */
#define INVARIANT(condition)                                                                       \
    ((condition) ? (void)0 : invariant_broken(__FILE__, __LINE__, #condition))

#ifdef __cplusplus
}
#endif

#endif
