/* A report gathers what is needed to find a fault, in one text that can be made public. It is made
 * when things are broken, so no part of it can fail: a part that cannot be had says why. */
#ifndef COORDINATOR_OPS_REPORT_REPORT_H
#define COORDINATOR_OPS_REPORT_REPORT_H

#include "base/buffer.h"
#include "coordinator/ops/report/variables.h"

struct log_config {
    struct option_texts files; /* Without any, the journal is read. */
    int32_t lines;             /* At most this many are kept of each log. */
    /* Returns the path of the route that answers `path`, or NULL if none does. */
    const char *(*find_route)(const char *path);
};

struct report_config {
    const struct variables *variables;
    const char *program, *worker_program; /* These are the paths of the install to examine. */
    bool as_service;                      /* `doctor` and `plan` run as the services' user. */
    const char *system_root;
    double wait_s; /* The server and the remote workers each have this long to answer. */
    struct log_config log;
};

/* Returns the report as valid UTF-8 without control characters, and logs its progress. */
struct buffer make_report(const struct report_config *config);

#endif
