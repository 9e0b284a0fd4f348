/* A report's settings come from its flags, its environment and the services' settings file, and win
 * in that order. All become variables, unchecked, so that a bad one cannot stop the report: the
 * commands that it runs inherit them, and say what is wrong. */
#ifndef COORDINATOR_OPS_REPORT_VARIABLES_H
#define COORDINATOR_OPS_REPORT_VARIABLES_H

#include <stdio.h>

#include "base/options.h"

enum origin { FROM_FLAG, FROM_ENVIRONMENT, FROM_FILE };

struct variable {
    enum origin origin;
    char *name; /* This is NULL for a line of the file that is not NAME=VALUE. */
    char *value;
    int32_t line;
};

/* The list starts zeroed, but for `serve_flags`. It keeps the values that lost, too. */
struct variables {
    const struct option_spec *serve_flags;
    struct variable *items;
    int32_t count;
    const char *file;
    struct status file_outcome;
};

/* These are called in this order. The last two also set the process's variables. */
void variables_take_environment(struct variables *variables);
void variables_take_flag(struct variables *variables, const char *flag, const char *value);
void variables_take_file(struct variables *variables, const char *path);

/* Returns the value that won for this flag, or `otherwise` if there is none. */
const char *flag_value(const char *flag, const char *otherwise);

/* Lists the settings by origin. Only values that are known to be harmless are shown. */
void variables_print(const struct variables *variables, FILE *out);

void variables_free(struct variables *variables);

#endif
