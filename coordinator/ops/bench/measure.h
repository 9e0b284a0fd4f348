/* Runs the benchmark on a target. docs/bench.md gives the method. */
#ifndef COORDINATOR_OPS_BENCH_MEASURE_H
#define COORDINATOR_OPS_BENCH_MEASURE_H

#include "coordinator/ops/bench/agenda.h"
#include "coordinator/ops/bench/target.h"

/* A default length of prompt is left out if it would take longer than this. */
enum { LONGEST_DEFAULT_PROMPT_S = 30 };

/* The agenda must name its streams. Each run is logged as it ends. */
struct status measure(struct bench_target *target, const struct agenda *agenda,
                      struct bench_results *results);

#endif
