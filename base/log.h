#ifndef BASE_LOG_H
#define BASE_LOG_H

#include <stdint.h>

/* Writes "program: text\n" to standard error in one write, so that processes do not interleave.
 * If nobody reads standard error, the line is dropped, and the program goes on. */
void log_line(const char *format, ...) __attribute__((format(printf, 1, 2)));

uint64_t log_dropped_lines(void);

#endif
