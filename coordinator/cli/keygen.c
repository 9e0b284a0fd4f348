#include "base/options.h"
#include "coordinator/cli/commands.h"
#include "proto/cluster_key.h"

int keygen_command(int argc, char **argv) {
    struct operands operands;
    check_usage(options_parse(&(struct option_spec){0}, argc, argv, &operands));
    if (operands.wants_help) {
        puts("Usage: lockstep keygen FILE\n\n"
             "Writes a new cluster key. Copy it to every node, and give it as --key.");
        return EXIT_SUCCESS;
    }
    if (operands.count != 1)
        check_usage(status_error(STATUS_INVALID, "give one FILE to write the key to; see --help"));
    return exit_code_for(cluster_key_create(operands.words[0]));
}
