#include "coordinator/cli/printer.h"

#include <errno.h>
#include <linux/limits.h>
#include <poll.h>
#include <sys/param.h>
#include <unistd.h>

/* The descriptor is shared with other processes, so it cannot be made non-blocking. But a pipe that
 * polls as writable takes PIPE_BUF bytes at once. */
static void drain(struct printer *printer, int timeout_ms) {
    struct buffer *backlog = &printer->backlog;
    struct pollfd output = {.fd = printer->descriptor, .events = POLLOUT};
    size_t done = 0;
    while (done < backlog->length && printer->error == 0 && poll(&output, 1, timeout_ms) > 0) {
        ssize_t written =
            write(output.fd, backlog->bytes + done, MIN(backlog->length - done, PIPE_BUF));
        if (written >= 0)
            done += (size_t)written;
        else if (errno != EINTR && errno != EAGAIN)
            printer->error = errno;
    }
    buffer_drop_front(backlog, done);
}

void printer_write(struct printer *printer, const char *bytes, size_t length) {
    buffer_append(&printer->backlog, bytes, length);
    if (length > 0)
        printer->mid_line = bytes[length - 1] != '\n';
    drain(printer, 0);
}

void printer_end_line(struct printer *printer) {
    if (printer->mid_line)
        printer_write(printer, "\n", 1);
}

void printer_close(struct printer *printer, bool wait) {
    drain(printer, wait ? -1 : 0);
    buffer_free(&printer->backlog);
}
