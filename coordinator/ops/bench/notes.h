/* What a reader must know to take the figures rightly. Every form of the report has these. */
#ifndef COORDINATOR_OPS_BENCH_NOTES_H
#define COORDINATOR_OPS_BENCH_NOTES_H

#include "coordinator/ops/bench/results.h"

enum { MAX_NOTES = 16, NOTE_BYTES = 512 };

struct notes {
    char texts[MAX_NOTES][NOTE_BYTES];
    int32_t count;
};

void list_notes(const struct bench_results *results, struct notes *notes);

#endif
