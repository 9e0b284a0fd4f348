/* The lines that head a report for people, and say what was measured. */
#ifndef COORDINATOR_OPS_BENCH_FACTS_H
#define COORDINATOR_OPS_BENCH_FACTS_H

#include "coordinator/ops/bench/results.h"

enum { MAX_FACTS = 6 + MAX_RANKS, FACT_BYTES = 512 };

/* A fact's text may hold names that users chose. */
struct fact {
    char name[16], text[FACT_BYTES];
};

struct facts {
    struct fact items[MAX_FACTS];
    int32_t count;
};

void list_facts(const struct bench_results *results, struct facts *facts);

#endif
