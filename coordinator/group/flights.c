#include "coordinator/group/flights.h"

#include <string.h>
#include <sys/param.h>

#include "coordinator/group/agreement.h"

uint64_t flights_send(struct flights *flights, const struct step_plan *plan, int64_t allowance_ms) {
    INVARIANT(flights_open(flights) < STEPS_IN_FLIGHT);
    /* A plan that is sent ahead names no positions, so its work is judged by the one before. */
    if (flights_open(flights) > 0)
        allowance_ms = MAX(allowance_ms, oldest_flight(flights)->allowance_ms);
    struct flight *flight = &flights->ring[flights->sent % STEPS_IN_FLIGHT];
    flight->step = ++flights->sent;
    flight->allowance_ms = allowance_ms;
    flight->segment_count = plan->segment_count;
    memcpy(flight->segments, plan->segments, plan->segment_count * sizeof *plan->segments);
    return flight->step;
}

struct status flights_answer(struct flights *flights, int32_t rank,
                             const struct step_result *result, int32_t vocabulary) {
    INVARIANT(flights->answered[rank] < flights->sent);
    struct flight *flight = &flights->ring[flights->answered[rank] % STEPS_IN_FLIGHT];
    struct step_plan plan = {
        .step = flight->step, .segment_count = flight->segment_count, .segments = flight->segments};
    TRY(check_result(result, &plan, vocabulary));
    flight->results[rank] = step_result_copy(result);
    flights->answered[rank]++;
    return status_ok();
}

struct step_result flights_land(struct flights *flights) {
    struct step_result *results = oldest_flight(flights)->results, first = results[0];
    results[0] = (struct step_result){0};
    for (int32_t rank = 1; rank < MAX_RANKS; rank++) {
        first.elapsed_us = MAX(first.elapsed_us, results[rank].elapsed_us);
        step_result_free(&results[rank]);
    }
    flights->landed++;
    return first;
}

void flights_reset(struct flights *flights) {
    for (int32_t i = 0; i < STEPS_IN_FLIGHT; i++)
        for (int32_t rank = 0; rank < MAX_RANKS; rank++)
            step_result_free(&flights->ring[i].results[rank]);
    memset(flights, 0, sizeof *flights);
}
