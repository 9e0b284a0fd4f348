/* How many cache pages the group gets, from what each rank offers. */
#ifndef COORDINATOR_GROUP_MEMORY_PLAN_H
#define COORDINATOR_GROUP_MEMORY_PLAN_H

#include "proto/message.h"

enum { SIZE_TEXT_BYTES = 32 };

struct memory_demand {
    int32_t ranks;
    const struct hello *hellos[MAX_RANKS];
    const struct offer *offers[MAX_RANKS];
    int32_t slots, context;
    bool context_is_firm; /* fail rather than lower it */
};

struct memory_plan {
    int32_t pages;
    int32_t context; /* the pages hold at least one sequence this long */
};

/* Gives every slot a full context if that fits, else what fits. Ranks with one memory_id add up. */
struct status plan_memory(const struct memory_demand *demand, struct memory_plan *plan);

struct size_text {
    char text[SIZE_TEXT_BYTES];
};

/* Such as "85.3 GiB". */
struct size_text spell_size(uint64_t bytes);

#endif
