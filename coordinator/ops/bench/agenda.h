/* The agenda is what the command line asks to have measured. */
#ifndef COORDINATOR_OPS_BENCH_AGENDA_H
#define COORDINATOR_OPS_BENCH_AGENDA_H

#include "coordinator/ops/bench/results.h"

enum { MAX_RUNS = 100, MAX_REPLY_TOKENS = 8192 };

/* The sizes rise, and none is there twice. */
struct size_list {
    int32_t sizes[MAX_MEASUREMENTS], count;
};

static inline int32_t largest_size(const struct size_list *list) {
    return list->sizes[list->count - 1];
}

/* Where a list is empty or a number is 0, the command line has left it to the default. */
struct agenda {
    struct size_list prompts, streams;
    int32_t reply_tokens, runs;
};

/* Reads numbers from 1 to `most` with commas between them, in any order. */
struct status size_list_parse(const char *text, int32_t most, struct size_list *list);

/* Fails if a prompt that was asked for does not fit the context along with its first token. */
struct status agenda_check_prompts(const struct agenda *agenda, int32_t context);

#endif
