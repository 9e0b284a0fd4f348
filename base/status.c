#include "base/status.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

void status_format(struct status *status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(status->message, sizeof status->message, format, arguments);
    va_end(arguments);
}

struct status status_within(struct status status, const char *format, ...) {
    if (!failed(status))
        return status;
    char context[STATUS_MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(context, sizeof context, format, arguments);
    va_end(arguments);
    return status_error(status.code, "%s: %s", context, status.message);
}

void invariant_broken(const char *file, int line, const char *condition) {
    fprintf(stderr, "%s:%d: broken invariant: %s\n", file, line, condition);
    abort();
}
