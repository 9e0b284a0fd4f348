#ifndef WORKER_RUNNER_SPLIT_TIMING_H
#define WORKER_RUNNER_SPLIT_TIMING_H

#include "worker/runner/runner.h"

/* Times one layer's indexer, and the exchange that each split adds, on made-up data. Every rank
 * calls it, after loading and before the first step. It times nothing if no row will ever select.
 */
struct status time_splits(struct runner *runner, struct ready *timings);

#endif
