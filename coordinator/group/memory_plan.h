/* How many cache pages and snapshots the group gets, and how it holds the attention matrices, from
 * what each rank offers. */
#ifndef COORDINATOR_GROUP_MEMORY_PLAN_H
#define COORDINATOR_GROUP_MEMORY_PLAN_H

#include "proto/message.h"

enum attention_layout { ATTENTION_AUTOMATIC, ATTENTION_WHOLE, ATTENTION_SLICED };

struct memory_plan {
    int32_t pages;
    int32_t context; /* the pages hold at least one sequence this long */
    int32_t snapshots, points;
    bool whole_attention;
};

static inline uint64_t planned_weight_bytes(const struct offer *offer,
                                            const struct memory_plan *plan) {
    return offer->weight_bytes + (plan->whole_attention ? offer->whole_attention_bytes : 0);
}

struct memory_demand {
    int32_t ranks;
    const struct hello *hellos[MAX_RANKS];
    const struct offer *offers[MAX_RANKS];
    int32_t slots, context;
    bool context_is_firm; /* fail rather than lower it */
    int32_t most_snapshots;
    int32_t most_pages; /* or 0 */
    int32_t most_points;
    bool points_are_firm; /* The points exist already. */
    enum attention_layout attention_layout;
};

/* Gives every slot a full context if that fits, else what fits. Recovery points and snapshots take
 * at most a quarter of what is free for pages, half of it each if both are short, and nothing that
 * a firm context needs. Ranks with one memory_id add up.
 *
 * The automatic layout has whole attention matrices if spare pages alone can pay for them: they
 * never cost context, recovery points, snapshots, or pages that `most_pages` asks for. */
struct status plan_memory(const struct memory_demand *demand, struct memory_plan *plan);

/* Plans for a group that has been ready before, whose context is never firm. The plan keeps
 * `*kept_points` recovery points if it can, and otherwise sets that to NO_KEPT_POINTS. */
enum { NO_KEPT_POINTS = -1 };
struct status replan_memory(struct memory_demand demand, int32_t *kept_points,
                            struct memory_plan *plan);

bool plan_fits(const struct memory_demand *demand, const struct memory_plan *plan);

/* Whether a plan could be made if the ranks did not load the vision tower that they offer. */
bool fits_without_tower(struct memory_demand demand);

/* Returns the pages that would fit with no snapshots or recovery points. */
int32_t most_pages_that_fit(const struct memory_demand *demand);

/* What a plan takes on one rank. */
struct rank_memory {
    uint64_t weight_bytes, scratch_bytes;
    uint64_t kv_cache_bytes; /* the pages */
    uint64_t state_bytes;    /* slots, snapshots and recovery points */
    uint64_t spare_bytes;    /* This is left of the rank's memory, which other ranks may share. */
};

struct rank_memory planned_rank_memory(const struct memory_demand *demand,
                                       const struct memory_plan *plan, int32_t rank);

/* Returns words to end a sentence with if the GPU's driver keeps freed memory on the plan's
 * tightest node, and otherwise an empty string. */
const char *driver_pools_advice(const struct memory_demand *demand, const struct memory_plan *plan);

/* A GB10's host has been seen to freeze while it reclaims page cache for a large allocation. */
struct reclaim_report {
    bool is_needed;
    char warning[320]; /* This is empty unless over a quarter of what is to be taken is needed. */
};

/* Of ranks that share a memory, only the first gets a report. */
struct reclaim_report describe_reclaim(const struct memory_demand *demand,
                                       const struct memory_plan *plan, int32_t rank);

struct layout_report {
    uint64_t whole_bytes; /* the most that whole matrices add to a rank */
    char text[192];
};

/* Says in a sentence, without its full stop, which layout the plan has and what whole matrices
 * cost. The text is empty if there is no choice, as on one rank. */
struct layout_report describe_attention_layout(const struct memory_demand *demand,
                                               const struct memory_plan *plan);

#endif
