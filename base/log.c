#include "base/log.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* A line stays under PIPE_BUF, up to which a write to a pipe is atomic. */
enum { LINE_BYTES = 2048 };

void log_line(const char *format, ...) {
    char line[LINE_BYTES];
    snprintf(line, sizeof line, "%.64s: ", program_invocation_short_name);
    size_t length = strlen(line);

    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line + length, sizeof line - length, format, arguments);
    va_end(arguments);

    length = strlen(line);
    line[length++] = '\n';
    while (write(STDERR_FILENO, line, length) < 0 && errno == EINTR)
        continue;
}
