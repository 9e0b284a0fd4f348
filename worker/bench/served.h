/* Rank 0 of four in the worker's own loop, under a real coordinator that takes it for a group of
 * one. It shows what serving adds to a step's time. */
#ifndef WORKER_BENCH_SERVED_H
#define WORKER_BENCH_SERVED_H

#include "worker/bench/bench.h"

/* Serves one epoch with the model's shape and synthetic weights, then reports its decode steps. */
void serve_as_rank(struct bench *bench, const char *coordinator, const char *model);

#endif
