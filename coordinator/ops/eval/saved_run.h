/* A saved run is a text's scores in a file, with which a later run can be compared. docs/eval.md
 * gives the format. Its structs are stored as they lie in memory, so a change needs a new version.
 */
#ifndef COORDINATOR_OPS_EVAL_SAVED_RUN_H
#define COORDINATOR_OPS_EVAL_SAVED_RUN_H

#include "coordinator/ops/eval/passage.h"
#include "coordinator/ops/eval/scores.h"

/* The subject is what was scored, and how. Only runs of one subject can be compared. */
struct run_subject {
    uint64_t text_hash, vocabulary_hash;
    uint64_t tokens_hash; /* This covers the text's tokens, without the prefix. */
    int32_t prefix_tokens, scored_tokens;
    int32_t window; /* The longest window has this many tokens, with those that lead it. */
    int32_t unused;
};

/* The origin tells the reader what did the scoring. Each text ends with a NUL. */
struct run_origin {
    char model[256], device[128], version[32], commit[64];
    char dense[16], kv_cache[16], activations[16];
    int32_t ranks, unused;
};

struct scored_run {
    struct run_subject subject;
    struct run_origin origin;
    struct token_score *scores; /* The run's owner frees these. */
};

/* Returns a subject that lacks only its window. */
struct run_subject subject_of(const struct buffer *text, const struct passage *passage,
                              const struct tokenizer *tokenizer);

/* Fails unless the two have the same text, tokenizer and prefix, and says which differs. */
struct status check_same_subject(const struct run_subject *saved, const struct run_subject *own);

/* Refuses a file that is no saved run, is damaged, or has a newer version. The caller frees the
 * scores whatever the outcome. */
struct status saved_run_read(const char *path, struct scored_run *run);

/* Finds out before the work whether a run of this size can be saved. It changes nothing. */
struct status saved_run_try_path(const char *path, int32_t scored_tokens);

/* Replaces the file at once, or not at all. Only an empty file or a saved run is replaced. */
struct status saved_run_write(const char *path, const struct scored_run *run);

#endif
