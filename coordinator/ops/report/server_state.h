#ifndef COORDINATOR_OPS_REPORT_SERVER_STATE_H
#define COORDINATOR_OPS_REPORT_SERVER_STATE_H

#include <stdbool.h>
#include <stdio.h>

/* Prints /status and /metrics of the server at the configured --host and --port. Returns whether
 * anything holds that address, even if it gives no answer within `wait_s`. */
bool print_server_state(double wait_s, FILE *out);

#endif
