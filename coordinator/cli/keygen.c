#include <stdlib.h>

#include "base/log.h"
#include "base/options.h"
#include "coordinator/cli/commands.h"
#include "proto/cluster_key.h"

int keygen_command(int argc, char **argv) {
    struct operands operands;
    struct status status = options_parse(&(struct option_spec){0}, argc, argv, &operands);
    if (!failed(status) && operands.wants_help) {
        puts("Usage: lockstep keygen FILE\n\nWrites a new cluster key. Copy it to every node, and "
             "give "
             "it as --key.");
        return EXIT_SUCCESS;
    }
    if (!failed(status) && operands.count != 1)
        status = status_error(STATUS_INVALID, "give one FILE to write the key to; see --help");
    if (failed(status)) {
        log_line("%s", status.message);
        return EXIT_USAGE;
    }
    status = cluster_key_create(operands.words[0]);
    if (failed(status))
        log_line("%s", status.message);
    return failed(status) ? EXIT_FAILURE : EXIT_SUCCESS;
}
