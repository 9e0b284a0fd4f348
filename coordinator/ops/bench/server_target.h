/* A running server, which is measured through its public routes alone. */
#ifndef COORDINATOR_OPS_BENCH_SERVER_TARGET_H
#define COORDINATOR_OPS_BENCH_SERVER_TARGET_H

#include "coordinator/ops/bench/target.h"
#include "coordinator/ops/http_client.h"

/* Fails unless the server is ready. Close the target whatever the outcome. */
struct status server_target_open(struct command_loop loop, const struct server_address *address,
                                 const char *api_key, struct bench_target **target);

#endif
