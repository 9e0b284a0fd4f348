/* The driver runs the command's own engine, one sequence at a time and without the prefix cache.
 * Each call runs the event loop until it is done, or until a signal comes. No heartbeat goes out
 * between calls, so the caller does its slow work while no engine is open. */
#ifndef COORDINATOR_OPS_EVAL_DRIVER_H
#define COORDINATOR_OPS_EVAL_DRIVER_H

#include "coordinator/ops/eval/passage.h"
#include "coordinator/ops/eval/scores.h"
#include "coordinator/ops/own_engine.h"

/* It starts with only its loop. */
struct driver {
    struct command_loop loop;
    struct own_engine own;
};

/* This counts steps, and those of each kind among them. */
struct step_counts {
    int64_t all, sequence_parallel, overlapped, split[INDEX_SPLITS];
};

/* Reads one window of the passage, and fills in `window.count` scores. */
struct status driver_score(struct driver *driver, const struct passage *passage,
                           struct slice window, struct token_score *scores);

/* Does the same in a forced layout, and counts the steps that ran from its `from` on. */
struct status driver_score_in_layout(struct driver *driver, const struct passage *passage,
                                     struct slice window, struct forced_layout layout,
                                     struct token_score *scores, struct step_counts *steps);

/* Appends the greedy reply to a chat's prompt. */
struct status driver_answer(struct driver *driver, struct token_list prompt, int32_t max_tokens,
                            struct buffer *reply);

#endif
