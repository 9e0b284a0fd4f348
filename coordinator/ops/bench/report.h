/* The three forms of the benchmark's report. The caller checks the stream for errors. */
#ifndef COORDINATOR_OPS_BENCH_REPORT_H
#define COORDINATOR_OPS_BENCH_REPORT_H

#include <stdio.h>

#include "coordinator/ops/bench/results.h"

/* Each is in a file of its own: tables.c, json.c and page.c. The page needs no other file. */
void write_bench_tables(FILE *out, const struct bench_results *results);
void write_bench_json(FILE *out, const struct bench_results *results);
void write_bench_page(FILE *out, const struct bench_results *results);

#endif
