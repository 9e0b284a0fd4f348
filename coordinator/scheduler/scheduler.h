/* Decides what every step computes. It does no I/O and reads no clock. docs/scheduling.md gives
 * the policy. */
#ifndef COORDINATOR_SCHEDULER_SCHEDULER_H
#define COORDINATOR_SCHEDULER_SCHEDULER_H

#include "coordinator/scheduler/draft_depth.h"
#include "coordinator/scheduler/row_split.h"
#include "coordinator/tuning/split_thresholds.h"
#include "proto/message.h"

enum { MAX_MARKS = 8, MAX_CRASHES = 3, NO_DONOR = -1 };

struct scheduler_config {
    int32_t slots, pages, snapshots, points, chunk, queue_limit, ranks;
    int32_t recovery_interval; /* tokens between two recovery points of a sequence */
    int32_t split_rows_from, split_pools_from;   /* a position, or SPLIT_NEVER */
    struct row_costs index_costs, step_costs;    /* of a row's indexer, and of all its work */
    int64_t budget_us;                           /* for a step that a stream waits for */
    int32_t drafts;                              /* the most for one stream in one step */
    bool has_mtp;                                /* the workers have the MTP layer */
    struct decode_prices prices;                 /* as far as they are known */
    enum expert_form forms[MAX_DECODE_ROWS + 1]; /* by a window's rows */
};

enum sequence_event_kind {
    SEQUENCE_PROGRESS, /* `position` prompt tokens have been read, and more remain */
    SEQUENCE_SCORE,    /* the prompt's token at `position`, from 1 on */
    SEQUENCE_TOKEN,    /* a sampled token */
    SEQUENCE_SPENT,    /* ends it: max_tokens have been given */
    SEQUENCE_BROKEN,   /* ends it: the logits for `position` were not finite */
    SEQUENCE_FATAL, /* ends it: the group failed MAX_CRASHES times on `position`, with it alone */
};

struct sequence_event {
    enum sequence_event_kind kind;
    int32_t position, token;
    float logprob;
    const struct token_value *alternatives; /* as many as the spec asks for */
    int32_t cached;                         /* prompt tokens that the cache had */
};

/* Its arrays are borrowed until the sequence ends or is cancelled. */
struct sequence_spec {
    const int32_t *prompt;
    int32_t prompt_count, max_tokens;
    struct sampling sampling;
    const struct token_value *biases;
    int32_t bias_count, alternatives;
    int32_t marks[MAX_MARKS]; /* lengths of prefixes that are worth a snapshot; 0 is none */
    bool score_prompt, bypass_cache;
    /* Called from scheduler_commit() and scheduler_interrupt() alone. It may submit and cancel. */
    void (*notify)(void *owner, const struct sequence_event *event);
    void *owner;
};

struct scheduler_load {
    int32_t queued, preempted, running;
    int32_t pages, pages_used, pages_cached; /* all; held by sequences; by the cache alone */
    int32_t snapshots, snapshots_used;
};

struct scheduler_counters {
    uint64_t index_steps[INDEX_SPLITS];
    uint64_t steps_ahead; /* that were planned before the last one's result */
    uint64_t drafts_kept, drafts_rejected, ngram_drafts;
    uint64_t cached_tokens, preemptions;
    uint64_t replayed_tokens; /* rows that were computed a second time */
};

struct sequence_progress {
    bool started, running;
    int32_t length, cached, generated;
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

/* No event follows. Rows that are in flight keep their slot and pages until the step is over. What
 * it has computed stays in the cache. */
void scheduler_cancel(struct scheduler *scheduler, struct sequence *sequence);

/* The next step, unnumbered and borrowed until it is committed. NULL if there is nothing to do, or
 * if that depends on a step in flight. */
const struct step_plan *scheduler_plan(struct scheduler *scheduler);

/* `result` is the checked answer to the oldest step in flight. */
void scheduler_commit(struct scheduler *scheduler, const struct step_result *result);

/* The group has lost its slots and snapshots, and the steps in flight. Every running sequence is
 * paused, and nothing may be planned until scheduler_resume(). Only a crash is held against them.
 */
void scheduler_interrupt(struct scheduler *scheduler, bool crashed);

/* Between an interruption and the resumption: the sequence is to end after this many tokens in
 * all, which is more than it has generated and fits the new pool. */
void scheduler_limit(struct sequence *sequence, int32_t max_tokens);

/* Likewise. See prefix_cache_resize_pool(). */
int32_t scheduler_resize_pool(struct scheduler *scheduler, int32_t pages, int32_t **moves);

/* What the new group has of the old one's pages and recovery points. */
struct inheritance {
    bool kept;     /* on some rank; the pool has then been given its new size */
    int32_t donor; /* a rank that has them, if some other does not; else NO_DONOR */
};

/* The slots and the chunk are as before. */
void scheduler_resume(struct scheduler *scheduler, const struct scheduler_config *config,
                      struct inheritance inheritance);

/* Whether some rank may still lack what the donor has. */
bool scheduler_is_sending(const struct scheduler *scheduler);

struct scheduler_load scheduler_load(const struct scheduler *scheduler);
struct scheduler_counters scheduler_counters(const struct scheduler *scheduler);
struct sequence_progress sequence_progress(const struct sequence *sequence);

#endif
