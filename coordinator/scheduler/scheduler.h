/* The scheduler decides what every step computes: continuous batching with chunked prefill,
 * speculative decoding and a prefix cache. It does no I/O, reads no clock and calls nobody back.
 * Its caller submits sequences, and then repeats:
 *
 *   scheduler_plan()        gives a step for the workers to run
 *   scheduler_commit()      takes the step's result
 *   scheduler_next_event()  gives the tokens and endings that came of it, one by one
 *
 * docs/scheduling.md gives the policy, and state.h lists the files. */
#ifndef COORDINATOR_SCHEDULER_SCHEDULER_H
#define COORDINATOR_SCHEDULER_SCHEDULER_H

#include "coordinator/cache/disk_catalog.h"
#include "coordinator/cache/holdings.h"
#include "coordinator/image/image.h"
#include "coordinator/scheduler/draft_depth.h"
#include "coordinator/scheduler/row_split.h"
#include "coordinator/text/grammar/matcher.h"
#include "coordinator/tuning/split_thresholds.h"

enum { MAX_MARKS = 8, MAX_CRASHES = 3, NO_DONOR = -1 };

struct scheduler_config {
    int32_t slots, pages, snapshots, points, chunk, queue_limit, ranks;
    int32_t recovery_interval; /* tokens between two recovery points of a sequence */
    int32_t split_rows_from, split_pools_from;   /* a position, or SPLIT_NEVER */
    int32_t sequence_parallel_from;              /* rows; with 0, no step is */
    bool whole_attention;                        /* Every rank has the attention matrices whole. */
    struct row_costs index_costs, step_costs;    /* of a row's indexer, and of all its work */
    int64_t budget_us;                           /* for a step that has a decode segment */
    int32_t drafts;                              /* the most for one sequence in one step */
    bool has_mtp;                                /* The workers have the MTP layer. */
    struct decode_prices prices;                 /* as far as they are known */
    enum expert_form forms[MAX_DECODE_ROWS + 1]; /* by a decode step's rows */
    struct vision_shape tower;
    int32_t embedding_rows; /* of the workers' buffer; no image has more tokens */
    /* The caller keeps this up to date. It is NULL unless the workers take cache orders. */
    const struct disk_catalog *catalog;
};

/* A forced layout overrides the config's thresholds, so that `lockstep eval` can try each kind of
 * step. It is meant for one prompt at a time, and holds from that prompt's position `from` on. */
struct forced_layout {
    int32_t from;
    int32_t rows; /* A step has at most this many. With 0, nothing is forced. */
    bool sequence_parallel;
    enum index_split index_split; /* A split by pools allows only MAX_POOL_SPLIT_ROWS. */
};

enum sequence_event_kind {
    SEQUENCE_PROGRESS, /* Prefill has reached `position`, and more of the prompt remains. */
    SEQUENCE_SCORE,    /* The prompt's token at `position`, from 1 on, has `logprob`. */
    SEQUENCE_TOKEN,    /* A token was sampled. */
    /* The kinds from here on end the sequence, and its owner must then release it. */
    SEQUENCE_SPENT,  /* The reply has max_tokens. */
    SEQUENCE_BROKEN, /* The logits for `position` were not finite. */
    SEQUENCE_STUCK,  /* The grammar cannot go on at `position`; sequence_matcher() says why. */
    SEQUENCE_FATAL,  /* The group failed MAX_CRASHES times on `position`, running nothing else. */
};

struct sequence_event {
    enum sequence_event_kind kind;
    int32_t position, token;
    float logprob;
    const struct token_value *alternatives; /* as many as the spec asks for */
    int32_t cached;                         /* prompt tokens that the cache had */
    void *owner;                            /* from the spec */
};

/* The scheduler borrows a spec's arrays until the sequence is released. */
struct sequence_spec {
    const int32_t *prompt;
    int32_t prompt_count, max_tokens;
    struct prompt_images images;
    struct sampling sampling;
    const struct token_value *biases;
    int32_t bias_count, alternatives;
    struct grammar *grammar;  /* that the reply must follow, or NULL */
    int32_t marks[MAX_MARKS]; /* lengths of prefixes that are worth a snapshot; 0 is none */
    bool score_prompt, bypass_cache;
    void *owner; /* tells this sequence's events from all others; not NULL */
};

struct scheduler_load {
    int32_t queued, preempted, running;
    int32_t pages, pages_used, pages_cached; /* all; held by sequences; by the cache alone */
    int32_t snapshots, snapshots_used;
};

struct scheduler_counters {
    uint64_t index_steps[INDEX_SPLITS], sequence_parallel_steps, overlapped_steps;
    uint64_t steps_ahead; /* that were planned before the last one's result */
    uint64_t graph_recordings;
    uint64_t drafts_kept, drafts_rejected, ngram_drafts;
    uint64_t cached_tokens, preemptions;
    uint64_t tower_steps, tower_images; /* that ran some of the tower, and that it finished */
    uint64_t forbidden_tokens; /* that a grammar did not allow, so that their rows were run again */
    uint64_t fetched_tokens;   /* that a disk had beyond what memory had */
    uint64_t prefill_tokens;   /* rows that prefill has computed, the replayed ones included */
    uint64_t replayed_tokens;  /* rows that were computed a second time */
};

enum sequence_state { SEQUENCE_QUEUED, SEQUENCE_PREFILLING, SEQUENCE_DECODING, SEQUENCE_PREEMPTED };

/* How far a sequence has come. The report holds none of its text. */
struct sequence_report {
    uint64_t number; /* in order of submission, from 1 */
    enum sequence_state state;
    int32_t prompt_tokens, prefilled_tokens, cached_tokens, generated_tokens;
    int32_t computed_tokens; /* of the prompt and the reply, that are in its slot now */
    int64_t prefill_left_us; /* until the prompt has been read, or 0 if there is no forecast */
    int64_t hold_left_ms;    /* The engine sets this while the sequence waits for a group. */
};

struct scheduler;
struct sequence;

/* Returns the most rows that a step can have. */
static inline int32_t step_rows_limit(int32_t chunk, int32_t slots) {
    return chunk > slots ? chunk : slots;
}

struct scheduler *scheduler_create(const struct scheduler_config *config);

/* Drops any sequences without an event. Accepts NULL. */
void scheduler_free(struct scheduler *scheduler);

/* Queues a sequence, or returns NULL if the queue is full. The prompt must not be empty, and must
 * fit the pool along with its reply. The handle is good until scheduler_release(). */
struct sequence *scheduler_submit(struct scheduler *scheduler, const struct sequence_spec *spec);

/* Gives up a sequence, whether or not it has ended. No event of it follows, and what it has
 * computed stays in the cache. Rows in flight keep their slot and pages until their step is over.
 */
void scheduler_release(struct scheduler *scheduler, struct sequence *sequence);

/* Returns the next step, unnumbered and borrowed until it is committed. Returns NULL if there is
 * nothing to do, or if that depends on a step in flight. */
const struct step_plan *scheduler_plan(struct scheduler *scheduler);

/* The layout holds for the steps that are planned from now on, in this group and in later ones. */
void scheduler_force_layout(struct scheduler *scheduler, struct forced_layout layout);

/* Gives the next cache orders, borrowed until the next call of the scheduler, or returns false. The
 * caller sends them all after each scheduler_plan(), and ahead of any plan that it returned. */
bool scheduler_orders(struct scheduler *scheduler, bool plan_follows, struct cache_orders *orders);

/* Whether a point that is to last has yet to be labelled. */
bool scheduler_has_unlabelled(const struct scheduler *scheduler);

/* The rank has read the entry that it was told to fetch, or has given up. */
void scheduler_note_fetch(struct scheduler *scheduler, int32_t rank, bool is_read);

/* Returns the image whose pixels the workers are to get next, borrowed from a spec, or NULL. Any
 * other call may change the answer, so the caller asks again before it sends each part. */
const struct image *scheduler_wanted_pixels(const struct scheduler *scheduler);

/* The workers' canvas has the whole of this image, or with NULL, of none. */
void scheduler_note_canvas(struct scheduler *scheduler, const struct image *image);

/* Whether some sequence waits for its next token. */
bool scheduler_is_decoding(const struct scheduler *scheduler);

/* `result` is the checked answer to the oldest step in flight. The events point into it. */
void scheduler_commit(struct scheduler *scheduler, const struct step_result *result);

/* Returns the next event, or NULL. The caller takes them all after every commit and interruption,
 * and may submit and release sequences between two of them. */
const struct sequence_event *scheduler_next_event(struct scheduler *scheduler);

/* The group has lost its slots and snapshots, and the steps in flight. Every running sequence is
 * preempted, and nothing may be planned until scheduler_resume(). Only if the group `crashed` is
 * that held against the sequences. */
void scheduler_interrupt(struct scheduler *scheduler, bool crashed);

/* These two are for the time between an interruption and the resumption. The first ends a reply
 * after `max_tokens` in all, which must be more than it has and fit the new pool. For the second,
 * see prefix_cache_resize_pool(). */
void scheduler_limit(struct sequence *sequence, int32_t max_tokens);
int32_t scheduler_resize_pool(struct scheduler *scheduler, int32_t pages, int32_t **moves);

/* What the new group has of the old one's pages and recovery points. */
struct inheritance {
    bool kept;     /* Some rank has them, and the pool has been given its new size. */
    int32_t donor; /* a rank that has them, if some other does not; else NO_DONOR */
};

/* Goes on with a new group. The config's slots and chunk must be as before. */
void scheduler_resume(struct scheduler *scheduler, const struct scheduler_config *config,
                      struct inheritance inheritance);

/* Gives a new scheduler the cache that the workers hold, and returns the number of its entries. The
 * donor is as in `struct inheritance`. */
int32_t scheduler_adopt(struct scheduler *scheduler, const struct holdings *holdings,
                        int32_t donor);

/* See prefix_cache_clear(). What is on a disk stays there. */
void scheduler_clear_cache(struct scheduler *scheduler);

/* Whether some rank may still lack what the donor has. */
bool scheduler_is_sending(const struct scheduler *scheduler);

struct scheduler_load scheduler_load(const struct scheduler *scheduler);
struct scheduler_counters scheduler_counters(const struct scheduler *scheduler);
struct sequence_report sequence_report(const struct sequence *sequence);
const struct matcher *sequence_matcher(const struct sequence *sequence);

#endif
