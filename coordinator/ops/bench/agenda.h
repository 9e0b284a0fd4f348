/* The agenda is what the command line asks to have measured. */
#ifndef COORDINATOR_OPS_BENCH_AGENDA_H
#define COORDINATOR_OPS_BENCH_AGENDA_H

#include "coordinator/ops/number_list.h"

enum { MAX_RUNS = 100, MAX_REPLY_TOKENS = 8192 };

/* Where a list is empty or a number is 0, the command line has left it to the default. */
struct agenda {
    struct number_list prompts, streams;
    int32_t reply_tokens, runs;
};

/* Fails if a prompt that was asked for does not fit the context along with its first token. */
struct status agenda_check_prompts(const struct agenda *agenda, int32_t context);

#endif
