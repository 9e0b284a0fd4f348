/* Decides what every step computes. It does no I/O and reads no clock.
 *
 * Sequences wait in order of arrival for a slot and for every page that they could come to need,
 * so one that has started always finishes. A step takes one row from each sequence that is
 * generating, then fills up with prompt rows, oldest sequence first. */
#ifndef COORDINATOR_SCHEDULER_SCHEDULER_H
#define COORDINATOR_SCHEDULER_SCHEDULER_H

#include "coordinator/scheduler/row_split.h"
#include "coordinator/scheduler/split_thresholds.h"
#include "proto/message.h"

struct scheduler_config {
    int32_t slots, pages, chunk, queue_limit, ranks;
    int32_t split_rows_from, split_pools_from; /* a position, or SPLIT_NEVER */
    struct row_costs row_costs;
};

enum sequence_event_kind {
    SEQUENCE_PROGRESS, /* `position` prompt tokens have been read, and more remain */
    SEQUENCE_SCORE,    /* the prompt's token at `position`, from 1 on */
    SEQUENCE_TOKEN,    /* a sampled token */
    SEQUENCE_SPENT,    /* ends it: max_tokens have been given */
    SEQUENCE_BROKEN,   /* ends it: the logits for `position` were not finite */
};

struct sequence_event {
    enum sequence_event_kind kind;
    int32_t position, token;
    float logprob;
};

struct sequence_spec {
    const int32_t *prompt; /* borrowed until the sequence ends */
    int32_t prompt_count, max_tokens;
    struct sampling sampling;
    bool score_prompt;
    /* Called from scheduler_commit() alone. It may submit and cancel. */
    void (*notify)(void *owner, const struct sequence_event *event);
    void *owner;
};

struct scheduler_load {
    int32_t queued, running, pages_used;
};

struct sequence_progress {
    bool running;
    int32_t length, generated;
};

struct scheduler;
struct sequence;

/* The most rows that a step can have. */
static inline int32_t step_rows_limit(int32_t chunk, int32_t slots) {
    return chunk > slots ? chunk : slots;
}

struct scheduler *scheduler_create(const struct scheduler_config *config);

/* Drops any sequences without telling their owners. Accepts NULL. */
void scheduler_free(struct scheduler *scheduler);

/* NULL if the queue is full. The prompt is not empty, and fits the pool along with its reply. The
 * handle is good until the sequence ends or is cancelled. */
struct sequence *scheduler_submit(struct scheduler *scheduler, const struct sequence_spec *spec);

/* No event follows. Rows that are in flight keep their slot and pages until the step is over. */
void scheduler_cancel(struct scheduler *scheduler, struct sequence *sequence);

/* The next step, unnumbered and borrowed until it is committed. NULL if there is nothing to do, or
 * a step is still in flight. */
const struct step_plan *scheduler_plan(struct scheduler *scheduler);

/* `result` has one entry for each output row of the step in flight. */
void scheduler_commit(struct scheduler *scheduler, const struct step_result *result);

struct scheduler_load scheduler_load(const struct scheduler *scheduler);

struct sequence_progress sequence_progress(const struct sequence *sequence);

#endif
