/* The commands, and how they end. */
#ifndef COORDINATOR_CLI_COMMANDS_H
#define COORDINATOR_CLI_COMMANDS_H

#include <stdlib.h>

#include "base/log.h"
#include "base/status.h"

enum { EXIT_USAGE = 2, EXIT_SIGNAL_BASE = 128 };

/* Logs a command's outcome if it is a failure, and returns the exit code. */
static inline int exit_code_for(struct status outcome) {
    if (failed(outcome))
        log_line("%s", outcome.message);
    return failed(outcome) ? EXIT_FAILURE : EXIT_SUCCESS;
}

/* Ends the program if the command line is at fault. A command calls this before it opens anything.
 */
static inline void check_usage(struct status status) {
    if (exit_code_for(status) != EXIT_SUCCESS)
        exit(EXIT_USAGE);
}

/* Each command takes the arguments from its own name on, and returns the exit code. */
int serve_command(int argc, char **argv);
int generate_command(int argc, char **argv);
int chat_command(int argc, char **argv);
int plan_command(int argc, char **argv);
int doctor_command(int argc, char **argv);
int report_command(int argc, char **argv);
int bench_command(int argc, char **argv);
int eval_command(int argc, char **argv);
int chaos_command(int argc, char **argv);
int cache_command(int argc, char **argv);
int keygen_command(int argc, char **argv);

#endif
