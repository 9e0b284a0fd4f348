/* A running server, which is measured through its public routes alone. */
#ifndef COORDINATOR_OPS_BENCH_SERVER_TARGET_H
#define COORDINATOR_OPS_BENCH_SERVER_TARGET_H

#include "coordinator/ops/bench/http_client.h"

/* Fails unless the server is ready. Close the target whatever the outcome. */
struct status server_target_open(const struct http_client *client, struct bench_target **target);

#endif
