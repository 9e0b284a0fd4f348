/* The sections of a report read and sift their text with these functions. */
#ifndef COORDINATOR_OPS_REPORT_TEXT_H
#define COORDINATOR_OPS_REPORT_TEXT_H

#include <stdio.h>

#include "base/status.h"

/* This stands in the place of whatever may be private. */
#define WITHHELD "[withheld]"

/* Reads to the end of the stream, and returns at least its last 4 MiB, from the start of a line.
 * Line endings become LF, and NULs spaces. The caller frees the text. */
char *read_stream_end(FILE *stream);

/* Does the same for a file. After a failure there is nothing to free. */
struct status read_file_end(const char *path, char **text);

/* The caller frees the copy. */
char *copy_text(const char *text);

/* A pattern is a POSIX extended regular expression. */
bool matches(const char *pattern, const char *text);
void print_matching_lines(const char *pattern, const char *text, FILE *out);

/* Says why a section, or a part of one, is missing. */
void print_gap(FILE *out, struct status cause);

#endif
