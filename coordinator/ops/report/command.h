/* A report runs whatever may crash or hang in a process of its own, with a time limit. */
#ifndef COORDINATOR_OPS_REPORT_COMMAND_H
#define COORDINATOR_OPS_REPORT_COMMAND_H

#include <stdio.h>

#include "base/status.h"

/* This is the limit for the system's own tools. nvidia-smi can hang on a GPU in trouble. */
enum { TOOL_LIMIT_S = 15 };

struct command_result {
    char *output, *errors; /* Neither is NULL. */
    struct status ending;  /* This is a failure unless the command ran and exited with 0. */
};

/* `words` ends with NULL. The program is looked for on PATH. A failure calls the command `name`. */
struct command_result run_command(const char *name, const char *const *words, double limit_s);
void command_result_free(struct command_result *result);

/* Prints all that the command wrote, and how it failed if it did. */
void print_command(const char *name, const char *const *words, double limit_s, FILE *out);

#endif
