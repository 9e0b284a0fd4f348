/* What a report learns of the machine that it runs on. `root` comes before the system's paths, and
 * is "" but in tests. */
#ifndef COORDINATOR_OPS_REPORT_NODE_H
#define COORDINATOR_OPS_REPORT_NODE_H

#include <stdbool.h>
#include <stdio.h>

struct node_state {
    int coordinators, workers; /* These count running processes, other than this one. */
    bool is_worker_only;       /* The worker's service is enabled, and the coordinator's is not. */
    bool has_services, has_gpu_driver;
    double memory_gib; /* This is all of the machine's memory, or 0 if that is unknown. */
};

struct node_state read_node_state(const char *root);

void print_node(const char *root, const struct node_state *state, FILE *out);

#endif
