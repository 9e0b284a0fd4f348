#ifndef BASE_LOG_H
#define BASE_LOG_H

/* Writes "program: text\n" to standard error in one write, so that processes do not interleave. */
void log_line(const char *format, ...) __attribute__((format(printf, 1, 2)));

#endif
