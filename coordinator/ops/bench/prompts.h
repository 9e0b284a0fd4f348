/* The prompts that the benchmark sends. */
#ifndef COORDINATOR_OPS_BENCH_PROMPTS_H
#define COORDINATOR_OPS_BENCH_PROMPTS_H

#include "coordinator/ops/bench/target.h"

struct prompts {
    /* Each stream has a question of its own, which asks for a long answer. */
    struct token_list questions[MAX_STREAMS];
    int32_t longest_question;
    int32_t ordinary_ids; /* The ids below this one are text, and no markers. */
};

/* Makes this many questions. Free the prompts whatever the outcome. */
struct status prompts_make(struct bench_target *target, int32_t streams, struct prompts *prompts);
void prompts_free(struct prompts *prompts);

/* Draws ordinary ids evenly and unrepeatably, so that no cache has seen them. The caller frees the
 * list's ids. */
struct token_list draw_prompt(const struct prompts *prompts, int32_t tokens);

#endif
