/* One run of `lockstep eval`: a text's scores and their divergence from a saved run, the check of
 * one answer, and needle tests. docs/eval.md describes each. */
#ifndef COORDINATOR_OPS_EVAL_EVALUATION_H
#define COORDINATOR_OPS_EVAL_EVALUATION_H

#include "coordinator/ops/eval/layout_check.h"
#include "coordinator/ops/eval/needle.h"
#include "coordinator/ops/eval/saved_run.h"
#include "coordinator/ops/number_list.h"

enum { WINDOW_AUTOMATIC = 0, CHECK_AUTOMATIC = 0, CHECK_NONE = -1 };

/* A path that was not given is NULL. The last two come only with the first. */
struct eval_options {
    const char *text_path, *save_path, *compare_path;
    bool no_prefix;
    int32_t window;       /* or WINDOW_AUTOMATIC */
    int32_t check_tokens; /* or CHECK_AUTOMATIC or CHECK_NONE */
    struct number_list needle_lengths, needle_depths;
};

/* An evaluation starts with only its options, model and config. If it stops early, it keeps the
 * results of the parts that were finished. */
struct evaluation {
    struct eval_options options;
    const struct model *model;
    struct engine_config config;

    struct passage passage;
    struct scored_run run, saved;
    bool is_scored;
    int32_t windows;
    double nll, saved_nll;
    struct divergence divergence;

    struct layout_check check;

    struct needle needles[MAX_LISTED * MAX_LISTED]; /* These go by length, and then by depth. */
    int32_t needle_count, needles_asked;

    bool is_finished;
};

/* Does all that needs no workers, so that bad input is refused before the weights load. `text` is
 * that of `text_path`, or empty. */
struct status evaluation_prepare(struct evaluation *evaluation, const struct buffer *text);

/* Starts a group, runs every part, and ends it. What the parts find is no failure of this call. */
struct status evaluation_run(struct evaluation *evaluation, struct command_loop loop);

/* Saves the text's scores, if that was asked for and they are complete. */
struct status evaluation_save(const struct evaluation *evaluation);

void evaluation_free(struct evaluation *evaluation);

#endif
