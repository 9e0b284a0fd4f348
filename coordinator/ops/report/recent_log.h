/* Lockstep's own log lines hold none of its users' text, but for the path of a request. A log file
 * may hold anything else too, such as a reply from `lockstep generate`. So a report keeps only the
 * lines of Lockstep, NCCL and systemd, and only the paths of routes. */
#ifndef COORDINATOR_OPS_REPORT_RECENT_LOG_H
#define COORDINATOR_OPS_REPORT_RECENT_LOG_H

#include "coordinator/ops/report/report.h"

/* Prints the end of each log file. Without any, prints the journal of each service, and what the
 * kernel has said of the GPU, the links and memory. */
void print_recent_log(const struct log_config *config, FILE *out);

#endif
