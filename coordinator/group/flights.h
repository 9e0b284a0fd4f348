/* The steps that have been sent and not yet agreed on, and the answers to them so far. */
#ifndef COORDINATOR_GROUP_FLIGHTS_H
#define COORDINATOR_GROUP_FLIGHTS_H

#include "proto/message.h"

struct flight {
    uint64_t step;
    int32_t segment_count;
    struct segment segments[MAX_SLOTS];
    int64_t allowance_ms;
    struct step_result results[MAX_RANKS];
};

/* The struct starts zeroed. Steps are numbered from 1. */
struct flights {
    uint64_t sent, landed, answered[MAX_RANKS];
    struct flight ring[STEPS_IN_FLIGHT];
};

static inline int32_t flights_open(const struct flights *flights) {
    return (int32_t)(flights->sent - flights->landed);
}

static inline struct flight *oldest_flight(struct flights *flights) {
    return &flights->ring[flights->landed % STEPS_IN_FLIGHT];
}

/* Notes that the plan is in flight, and returns its number. */
uint64_t flights_send(struct flights *flights, const struct step_plan *plan, int64_t allowance_ms);

/* Checks and keeps a result from a rank that owes one. */
struct status flights_answer(struct flights *flights, int32_t rank,
                             const struct step_result *result, int32_t vocabulary);

/* Closes the oldest flight, and hands over its first result, with the slowest rank's time. */
struct step_result flights_land(struct flights *flights);

/* Forgets every step, and numbers the next one 1. */
void flights_reset(struct flights *flights);

#endif
