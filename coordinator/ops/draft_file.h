/* A command writes its results to a draft beside their file, and then renames it. An earlier file
 * of that name thus survives any failure. A pipe or a device is written directly. */
#ifndef COORDINATOR_OPS_DRAFT_FILE_H
#define COORDINATOR_OPS_DRAFT_FILE_H

#include <linux/limits.h>
#include <stdio.h>
#include <sys/types.h>

#include "base/status.h"

struct draft_file {
    FILE *stream;     /* The caller need not check its writes. */
    const char *name; /* This is the path as it was given. */
    char target[PATH_MAX];
    char path[PATH_MAX]; /* This is empty if the stream writes to the target itself. */
};

/* After a failure there is nothing to commit. */
struct status draft_file_open(const char *name, struct draft_file *draft);

/* Closes the stream. The draft replaces its target if all of it was written, and is else removed.
 */
struct status draft_file_commit(struct draft_file *draft);

/* A short report has room if this much has. */
enum { SHORT_REPORT_BYTES = 4096 };

/* Finds out before long work whether a file of this size could be written, and changes nothing. A
 * name that is NULL passes. */
struct status check_file_can_be_written(const char *name, off_t bytes);

#endif
