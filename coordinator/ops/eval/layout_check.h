/* The check of one answer scores the same tokens in steps of other sizes and layouts, on the group
 * that is loaded, and compares every bit with what the usual steps gave. */
#ifndef COORDINATOR_OPS_EVAL_LAYOUT_CHECK_H
#define COORDINATOR_OPS_EVAL_LAYOUT_CHECK_H

#include "coordinator/ops/eval/driver.h"

enum { MAX_LAYOUTS = 9, LEAST_CHECK_TOKENS = 64 };

enum layout_verdict {
    LAYOUT_SAME,
    LAYOUT_DIFFERENT,
    LAYOUT_NOT_RUN, /* The bits are the same, but no step had the layout: a rank was lost, say. */
};

struct layout_trial {
    struct forced_layout layout;
    bool overlaps; /* The layout's steps are long enough for the workers to overlap them. */
    int32_t end;   /* The trial reads the passage up to this position. */
    struct step_counts steps;
    enum layout_verdict verdict;
    int32_t first_difference;           /* This is the index of a score, or NO_DIFFERENCE. */
    struct token_score expected, found; /* at that index */
};

struct layout_check {
    struct passage passage;
    struct layout_trial trials[MAX_LAYOUTS];
    int32_t count; /* of the trials that are over */
};

/* Returns a length at which the indexer leaves out over half of the tokens. */
int32_t default_check_tokens(const struct model_shape *shape);

/* Workers overlap a step by its length alone. If the config has overlapped steps, but only of more
 * rows than a check of `tokens` has, this lowers the threshold. Call it before the engine opens. */
void bring_overlap_within(int32_t tokens, struct engine_config *config);

/* Runs the trials of a check that has only its passage. `expected` has that passage's scores. A
 * trial's verdict is not a failure of this call. */
struct status layout_check_run(struct driver *driver, const struct engine_config *config,
                               const struct token_score *expected, struct layout_check *check);

/* Fails if any trial found a difference, and names the first one's layout and token. */
struct status layout_check_outcome(const struct layout_check *check, const struct model *model);

struct layout_name {
    char text[128];
};

/* Returns words such as "steps of 29 rows, indexer split by pools". */
struct layout_name name_layout(const struct layout_trial *trial);

const char *layout_verdict_name(enum layout_verdict verdict);

#endif
