/* Text for standard output or error. While the group runs, a reader that stalls, such as a pager,
 * must not stall the event loop: the workers would take the silence for death. */
#ifndef COORDINATOR_CLI_PRINTER_H
#define COORDINATOR_CLI_PRINTER_H

#include <stdbool.h>

#include "base/buffer.h"

/* A printer starts zeroed but for `descriptor`. */
struct printer {
    int descriptor;
    struct buffer backlog;
    bool mid_line;
    int error; /* of the first write that failed; nothing more is written */
};

/* Writes what can be written without waiting, and keeps the rest. */
void printer_write(struct printer *printer, const char *bytes, size_t length);

/* Writes a line break unless the text so far is whole lines. */
void printer_end_line(struct printer *printer);

/* With `wait`, writes the backlog first. */
void printer_close(struct printer *printer, bool wait);

#endif
