/* A report runs `doctor` and `plan`, but never on a port, a worker or a GPU that is in use. */
#ifndef COORDINATOR_OPS_REPORT_CHECKS_H
#define COORDINATOR_OPS_REPORT_CHECKS_H

#include "coordinator/ops/report/node.h"
#include "coordinator/ops/report/report.h"

/* `port_is_held` says that something listens at the server's HTTP address. */
void print_doctor(const struct report_config *config, const struct node_state *node,
                  bool port_is_held, FILE *out);
void print_plan(const struct report_config *config, const struct node_state *node,
                bool port_is_held, FILE *out);

#endif
