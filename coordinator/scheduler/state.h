/* The scheduler's data. Each of its files calls only those that are listed below it:
 *
 *   scheduler.c   takes and releases sequences, and sees them through the loss of a rank
 *   orders.c      tells the workers which recovery points to keep, and what to fetch
 *   planning.c    fills the next step
 *   vision.c      plans the vision tower's work, and places its embeddings
 *   commit.c      turns a step's result into events
 *   forecast.c    says when each prompt will have been read
 *   admission.c   gives sequences their slots, and preempts them
 *   fetching.c    brings entries from the ranks' disks into the prefix cache
 *   caching.c     gives them pages, and moves their state into and out of the prefix cache */
#ifndef COORDINATOR_SCHEDULER_STATE_H
#define COORDINATOR_SCHEDULER_STATE_H

#include <sys/queue.h>

#include "base/slice.h"
#include "coordinator/cache/recovery_points.h"
#include "coordinator/scheduler/pacer.h"
#include "coordinator/scheduler/scheduler.h"

enum { NO_SLOT = -1 };

/* A forbidden token wastes up to two steps when the next one is already in flight, and none under a
 * mask. Masks in turn cost each step a round trip, which is about a hundredth of its time on a
 * GB10. So a sequence gets them for this many steps after each forbidden token, which bounds the
 * waste at 1% of its steps. */
enum { MASKED_STEPS = 256 };

struct sequence {
    TAILQ_ENTRY(sequence) link;
    struct sequence_spec spec;
    uint64_t number;         /* in order of arrival */
    int32_t *text;           /* the prompt and the reply so far; NULL until the first admission */
    int32_t count, capacity; /* of `text` */
    int32_t scored;          /* the last prompt position whose score has been given */
    int32_t cached;          /* prompt tokens that the cache had at the first admission */
    int32_t furthest;        /* the most that `length` has been */
    struct acceptance mtp_acceptance, ngram_acceptance;
    struct matcher *matcher; /* has taken the reply so far; NULL without a grammar or `text` */
    int32_t masked_steps;    /* This many more decode steps bring a mask, and so cannot be ahead. */
    bool ended;              /* The sequence gets no more rows or events. */
    bool released;           /* The sequence is freed once none of its rows is in flight. */
    /* These count the group's failures since `furthest` last grew: all of them, and those in which
     * the sequence ran alone. */
    int32_t crashes, crashes_alone;
    int32_t fetches; /* that were begun for the sequence while it has been waiting */

    /* The remaining fields hold while the sequence has a slot. */
    int32_t slot;
    int32_t length;         /* rows that the workers have finished */
    int32_t state_position; /* of the stored recurrent state, once the steps in flight are done */
    int32_t saved;          /* the length of its latest snapshot */
    struct point_pins points;
    int32_t *pages, page_count;
    int32_t pages_told;     /* pages that the workers' page table has */
    int32_t rows_in_flight; /* counting every draft as accepted */
    bool stale_in_flight;   /* The rows in flight go on from a token that the grammar forbade. */
    bool mtp_state_lost;    /* The workers cannot draft from the MTP layer in the next step. */
    bool unsound;           /* The slot's contents are lost or not finite, and must not be saved. */
    bool decoding;          /* Prefill is over: only the last sampled token has no row yet. */
    int64_t prefill_left_us; /* by the latest forecast; 0 before the first */
};

TAILQ_HEAD(sequence_list, sequence);

struct planned_step {
    struct step_plan plan;
    struct sequence *sequences[MAX_SLOTS]; /* each segment's */
    int32_t decode_segments;               /* These come first, and prefill segments follow. */
    uint64_t cache_clock; /* Cache entries up to this serial were made before the step. */
    double prefill_work;  /* in the unit of row_cost() */
    double tower_flops;
    /* This is the number of the sequence whose image is in the tower for the first time, or 0. */
    uint64_t new_image_owner;
};

/* This is enough for every sequence's next image, and for some later ones. */
enum { MAX_EMBEDDED_IMAGES = MAX_SLOTS + 64 };

struct embedded_image {
    struct cache_key identity;
    struct slice rows;      /* of the embedding buffer */
    int32_t pieces_planned; /* of the tower; at most one image has fewer than all */
};

/* This is what the workers will hold of images, once the steps in flight are done. */
struct vision_state {
    bool has_canvas;
    struct cache_key canvas;                             /* the identity of the image there */
    struct embedded_image embedded[MAX_EMBEDDED_IMAGES]; /* in order of rows */
    int32_t embedded_count;
    /* The tower's time grows with its work quite unlike prefill's, so it has its own pacer. */
    struct pacer pacer;
    bool had_last_turn;
};

enum fetch_phase { FETCH_NONE, FETCH_RESERVED, FETCH_READING, FETCH_SHARING, FETCH_SHARED };

struct fetch_state {
    enum fetch_phase phase;
    int32_t point, rank;
    int32_t next_page; /* the first that is read, and then the next to share */
    int32_t gained_tokens;
    /* Earlier cache operations may still use the point and pages, so the order follows their step.
     */
    uint64_t after_step;
    struct fetch order;
};

/* These are sums over the latest steps with prefill rows, in which older steps weigh less. */
struct prefill_pace {
    double work, elapsed_us;
};

struct scheduler {
    struct scheduler_config config; /* whose prices are kept up to date */
    /* These are the prices of steps that run the MTP layer too. N-gram drafts cost only their rows.
     */
    struct decode_prices mtp_prices;
    struct sequence_list waiting, running; /* both oldest first */
    int32_t queued, preempted;             /* the two kinds of waiting sequence */
    uint64_t submitted;
    bool may_admit; /* Something has changed for the waiting sequences. */
    int32_t free_slots[MAX_SLOTS], free_slot_count;
    struct page_allocator pool;
    struct prefix_cache cache;
    struct cache_op cache_ops[MAX_CACHE_OPS]; /* for the next plan */
    int32_t cache_op_count;
    int32_t donor, next_to_send; /* The second counts through the points and then the pages. */
    struct fetch_state fetch;
    uint64_t labelled[MAX_POINTS]; /* the serial of the entry whose label the workers have, or 0 */
    bool labelled_for_disk[MAX_POINTS];
    int32_t forgotten[MAX_POINTS]; /* These two hold the last orders. */
    struct point_label labels[MAX_POINTS];
    struct pacer pacer;
    struct prefill_pace prefill_pace;
    struct forced_layout forced;
    struct vision_state vision;
    struct planned_step steps[STEPS_IN_FLIGHT];
    uint64_t planned, committed;   /* steps so far */
    struct sequence_event *events; /* of the last commit or interruption */
    int32_t event_count, events_taken;
    struct scheduler_counters counters;
};

static inline int32_t generated_count(const struct sequence *sequence) {
    return sequence->count - sequence->spec.prompt_count;
}

/* A suspect may be what fails the group, so it runs alone until it has come further. */
static inline bool is_suspect(const struct sequence *sequence) {
    return sequence->crashes >= 2;
}

/* Adds an event to the list that the caller drains, unless the sequence has ended. */
static inline void emit(struct scheduler *scheduler, struct sequence *sequence,
                        struct sequence_event event) {
    if (sequence->ended)
        return;
    sequence->ended = event.kind >= SEQUENCE_SPENT;
    event.owner = sequence->spec.owner;
    event.cached = sequence->cached;
    scheduler->events[scheduler->event_count++] = event;
}

#endif
