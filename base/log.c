#include "base/log.h"

#include <errno.h>
#include <poll.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* A line stays under PIPE_BUF, up to which a write to a pipe is atomic. */
enum { LINE_BYTES = 2048 };

/* A reader that is only slow gets this long. Once a line has been dropped, none waits. */
enum { PATIENCE_MS = 250 };

static _Atomic uint64_t dropped_lines;
static atomic_bool dropping;

/* O_NONBLOCK would also change standard error for every other process that shares it. */
static bool has_room(void) {
    struct pollfd output = {.fd = STDERR_FILENO, .events = POLLOUT};
    bool is_full = poll(&output, 1, atomic_load(&dropping) ? 0 : PATIENCE_MS) == 0;
    atomic_store(&dropping, is_full);
    return !is_full;
}

uint64_t log_dropped_lines(void) {
    return atomic_load(&dropped_lines);
}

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
    if (!has_room()) {
        atomic_fetch_add(&dropped_lines, 1);
        return;
    }
    while (write(STDERR_FILENO, line, length) < 0 && errno == EINTR)
        continue;
}
