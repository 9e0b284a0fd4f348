/* What the scheduler's parts share: scheduler.c takes requests and results, residence.c gives
 * sequences their slots and pages, planning.c fills the steps, and recovery.c sees them through the
 * loss of a rank. */
#ifndef COORDINATOR_SCHEDULER_STATE_H
#define COORDINATOR_SCHEDULER_STATE_H

#include <sys/queue.h>

#include "coordinator/cache/prefix_cache.h"
#include "coordinator/scheduler/pacer.h"
#include "coordinator/scheduler/scheduler.h"

enum { NO_SLOT = -1 };

/* A hold on a recovery point, which may have been evicted since. Serial 0 is none. */
struct pin {
    int32_t entry;
    uint64_t serial;
};

struct sequence {
    TAILQ_ENTRY(sequence) link;
    struct sequence_spec spec;
    uint64_t number; /* in order of arrival */
    int32_t *text;   /* the prompt and the reply so far; NULL until it first starts */
    int32_t count, capacity;
    int32_t scored, cached;
    int32_t furthest; /* the most that `length` has been */
    struct acceptance predicted, copied;
    bool ended;
    /* Failures of the group while it stood at `furthest`: all, and those in which it ran alone. */
    int32_t crashes, crashes_alone;

    /* While it has a slot: */
    int32_t slot;
    int32_t length;               /* rows that the workers have finished */
    int32_t state_position;       /* once the steps in flight are done */
    int32_t saved;                /* the length that the cache has of it */
    int32_t point_length;         /* at which it last had, or could not get, a recovery point */
    struct pin point, next_point; /* the second is being gathered */
    int32_t *pages, page_count;
    int32_t pages_told;     /* to the workers */
    int32_t rows_in_flight; /* at most */
    bool unsound;           /* its slot must not be saved */
    bool generating;        /* it has read its text, all but the token that it sampled last */
};

TAILQ_HEAD(sequence_list, sequence);

struct planned_step {
    struct step_plan plan;
    struct sequence *sequences[MAX_SLOTS]; /* each segment's */
    int32_t windows;                       /* the first segments, which generate */
    uint64_t cache_clock;                  /* entries up to this serial were made before it */
    double prompt_work;                    /* of the other segments */
};

struct scheduler {
    struct scheduler_config config;
    struct sequence_list waiting, running; /* both oldest first */
    int32_t queued, preempted;
    uint64_t submitted;
    bool may_start; /* something has changed for the waiting sequences */
    int32_t free_slots[MAX_SLOTS], free_slot_count;
    struct page_allocator pool;
    struct prefix_cache cache;
    struct cache_op cache_ops[MAX_CACHE_OPS]; /* for the next plan */
    int32_t cache_op_count;
    int32_t donor, next_to_send; /* of the points and then the pages */
    struct pacer pacer;
    struct decode_prices prices;
    struct planned_step steps[STEPS_IN_FLIGHT];
    uint64_t planned, committed;
    struct scheduler_counters counters;
};

static inline int32_t generated_count(const struct sequence *sequence) {
    return sequence->count - sequence->spec.prompt_count;
}

static inline bool uses_cache(const struct scheduler *scheduler, const struct sequence *sequence) {
    return scheduler->config.snapshots > 0 && !sequence->spec.score_prompt &&
           !sequence->spec.bypass_cache;
}

static inline void add_cache_op(struct scheduler *scheduler, enum cache_op_kind kind, int32_t from,
                                int32_t to) {
    INVARIANT(scheduler->cache_op_count < MAX_CACHE_OPS);
    scheduler->cache_ops[scheduler->cache_op_count++] = (struct cache_op){kind, from, to};
}

/* It may be what fails the group, so it runs alone until it has come further. */
static inline bool is_suspect(const struct sequence *sequence) {
    return sequence->crashes >= 2;
}

/* As it stands. None of its rows may be in flight. */
struct prefix prefix_of(const struct sequence *sequence);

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

/* No event follows one that ends the sequence. */
void notify_owner(struct sequence *sequence, struct sequence_event event);

/* Has a starting sequence rely on the point that its cache match found. */
void adopt_point(struct scheduler *scheduler, struct sequence *sequence, struct cache_match match);
void release_points(struct scheduler *scheduler, struct sequence *sequence);

/* Whether it has gone this many tokens without a recovery point. */
bool point_is_due(const struct scheduler *scheduler, const struct sequence *sequence,
                  int32_t tokens);
void take_point(struct scheduler *scheduler, struct sequence *sequence);

/* Every rank has done the step: its points now count. */
void confirm_points(struct scheduler *scheduler, const struct planned_step *step);

/* Adds the next copies that bring the donor's cache to the other ranks. */
void send_cache(struct scheduler *scheduler);

#endif
