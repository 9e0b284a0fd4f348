#ifndef WORKER_BENCH_SEQUENCE_H
#define WORKER_BENCH_SEQUENCE_H

#include "worker/bench/bench.h"

/* A batch of `rows` rows of one sequence from `position` on, whose pages are scattered over the
 * first `table_pages`. */
struct batch case_sequence(struct bench *bench, int32_t position, int32_t rows);

/* `count` distinct numbers below `limit`, in random order. The caller frees them. */
int32_t *distinct_numbers(int32_t count, int32_t limit, uint64_t key);

#endif
