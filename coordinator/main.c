#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/output.h"
#include "base/version.h"
#include "coordinator/cli/commands.h"

static const struct command {
    const char *name, *summary;
    int (*run)(int argc, char **argv);
} COMMANDS[] = {
    {"serve", "serve a model over HTTP", serve_command},
    {"generate", "write one reply to standard output", generate_command},
    {"chat", "talk to a model in the terminal", chat_command},
    {"plan", "print the memory that a group would use", plan_command},
    {"doctor", "check the nodes and links of a group", doctor_command},
    {"report", "write one file for a bug report", report_command},
    {"bench", "measure the speed of a group or a server", bench_command},
    {"eval", "measure a model's quality, and check its one answer", eval_command},
    {"chaos", "inject faults, and check that no reply changes", chaos_command},
    {"cache", "list or clear this machine's disk cache", cache_command},
    {"keygen", "make the key of a cluster", keygen_command},
    {0},
};

static void print_usage(FILE *stream) {
    fprintf(stream, "Usage: lockstep COMMAND [FLAGS]\n\n");
    for (const struct command *command = COMMANDS; command->name != NULL; command++)
        fprintf(stream, "  %-12s%s\n", command->name, command->summary);
    fprintf(stream, "\n`lockstep COMMAND --help` lists a command's flags, and `lockstep --version` "
                    "names the version and the commit.\n");
}

int main(int argc, char **argv) {
    guard_output();
    if (argc < 2) {
        print_usage(stderr);
        return EXIT_USAGE;
    }
    if (strcmp(argv[1], "--help") == 0 || strcmp(argv[1], "-h") == 0) {
        print_usage(stdout);
        return EXIT_SUCCESS;
    }
    if (strcmp(argv[1], "--version") == 0) {
        printf("lockstep %s\n", spell_version().text);
        return EXIT_SUCCESS;
    }
    for (const struct command *command = COMMANDS; command->name != NULL; command++)
        if (strcmp(argv[1], command->name) == 0)
            return command->run(argc - 1, argv + 1);
    log_line("unknown command '%s'; see --help", argv[1]);
    return EXIT_USAGE;
}
