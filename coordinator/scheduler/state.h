/* What the scheduler's parts share: scheduler.c takes requests and results, residence.c gives
 * sequences their slots and pages, and planning.c fills the steps. */
#ifndef COORDINATOR_SCHEDULER_STATE_H
#define COORDINATOR_SCHEDULER_STATE_H

#include <sys/queue.h>

#include "coordinator/scheduler/pacer.h"
#include "coordinator/scheduler/prefix_cache.h"
#include "coordinator/scheduler/scheduler.h"

enum { NO_SLOT = -1 };

struct sequence {
    TAILQ_ENTRY(sequence) link;
    struct sequence_spec spec;
    uint64_t number; /* in order of arrival */
    int32_t *text;   /* the prompt and the reply so far; NULL until it first starts */
    int32_t count, capacity;
    int32_t scored, cached;
    int32_t furthest; /* the most that `length` has been */
    struct acceptance predicted, copied;
    bool ended, broken;

    /* While it has a slot: */
    int32_t slot;
    int32_t length;         /* rows that the workers have finished */
    int32_t state_position; /* once the steps in flight are done */
    int32_t saved;          /* the length that the cache has of it */
    int32_t *pages, page_count;
    int32_t pages_told;     /* to the workers */
    int32_t rows_in_flight; /* at most */
    bool generating;        /* it has read its text, all but the token that it sampled last */
};

TAILQ_HEAD(sequence_list, sequence);

struct planned_step {
    struct step_plan plan;
    struct sequence *sequences[MAX_SLOTS]; /* each segment's */
    int32_t windows;                       /* the first segments, which generate */
    double prompt_work;                    /* of the others */
};

struct scheduler {
    struct scheduler_config config;
    struct sequence_list waiting, running; /* both oldest first */
    int32_t queued, paused;
    uint64_t submitted;
    bool may_start; /* something has changed for the waiting sequences */
    int32_t free_slots[MAX_SLOTS], free_slot_count;
    struct page_pool pool;
    struct prefix_cache cache;
    struct cache_copy copies[MAX_COPIES]; /* for the next plan */
    int32_t copy_count;
    struct pacer pacer;
    struct window_prices prices;
    struct planned_step steps[STEPS_IN_FLIGHT];
    uint64_t planned, committed;
    struct scheduler_counters counters;
};

static inline int32_t generated_count(const struct sequence *sequence) {
    return sequence->count - sequence->spec.prompt_count;
}

static inline bool uses_cache(const struct scheduler *scheduler, const struct sequence *sequence) {
    return scheduler->cache.capacity > 0 && !sequence->spec.score_prompt &&
           !sequence->spec.bypass_cache;
}

/* Gives waiting sequences slots, and the pages of their whole text. */
void start_waiting_sequences(struct scheduler *scheduler);

/* Gives it pages for `tokens`, evicting from the cache. False if sequences hold them all. */
bool grow(struct scheduler *scheduler, struct sequence *sequence, int32_t tokens);

/* The length, past the present one, at which its next mark wants a snapshot; else its text's. */
int32_t next_stop(const struct scheduler *scheduler, const struct sequence *sequence);

/* Puts it in the cache as it stands. None of its rows may be in flight, here or below. */
void remember(struct scheduler *scheduler, struct sequence *sequence, bool shared);

/* Takes its slot and pages. It will read again whatever the cache has lost by its next start. */
void pause_sequence(struct scheduler *scheduler, struct sequence *sequence);

/* Frees it, whether it runs or waits. */
void retire(struct scheduler *scheduler, struct sequence *sequence);

#endif
