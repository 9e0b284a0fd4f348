/* Output that was lost, as on a full disk, must not pass for success. */
#ifndef BASE_OUTPUT_H
#define BASE_OUTPUT_H

#include <stddef.h>

#include "base/status.h"

/* Each program calls this first. If standard output has not taken all that was printed, the program
 * then says so and exits with 1, however it ends. A limit on the size of files fails a write, and
 * does not kill the program. */
void guard_output(void);

/* Flushes standard output, and keeps the cause of a failure for that message. Call this straight
 * after printing, since a long text may have failed before it reached the stream's buffer. */
void flush_output(void);

/* Writes and closes `descriptor`, which was just opened for `path`, or is -1 with errno set. After
 * a failure to write, a regular file is removed. */
struct status write_whole_file(int descriptor, const char *path, const char *bytes, size_t length);

#endif
