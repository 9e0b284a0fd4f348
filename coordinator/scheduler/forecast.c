#include "coordinator/scheduler/forecast.h"

#include <math.h>
#include <string.h>
#include <sys/param.h>

/* A step's weight in the pace falls by a factor of e in this time, so that the forecast follows
 * replies that start and end beside the prompts. */
static const double PACE_MEMORY_US = 10e6;

struct unread_prompt {
    struct sequence *sequence;
    double work; /* in the unit of row_cost() */
};

/* Lists the running sequences that are in prefill, oldest first. A row's cost grows evenly with its
 * position, so the middle row has the mean cost. */
static int32_t list_unread(struct scheduler *scheduler, struct unread_prompt *prompts) {
    int32_t count = 0;
    struct sequence *sequence;
    TAILQ_FOREACH(sequence, &scheduler->running, link) {
        if (sequence->ended || sequence->decoding)
            continue;
        int32_t rows = sequence->count - sequence->length;
        int64_t cost = row_cost(scheduler->config.step_costs, sequence->length + rows / 2);
        prompts[count++] = (struct unread_prompt){sequence, rows * (double)cost};
    }
    return count;
}

static int32_t shortest_of(const struct unread_prompt *prompts, int32_t count) {
    int32_t shortest = 0;
    for (int32_t i = 1; i < count; i++)
        if (prompts[i].work < prompts[shortest].work)
            shortest = i;
    return shortest;
}

/* This plays out the policy of share_budget() in planning.c. The oldest prompt and the shortest get
 * half of the work each, so the shortest is always the next to end. */
static void play_out(struct unread_prompt *prompts, int32_t count, double us_per_work) {
    double work_done = 0;
    for (; count > 0; count--) {
        int32_t shortest = shortest_of(prompts, count);
        double work = prompts[shortest].work;
        work_done += shortest == 0 ? work : 2 * work;
        prompts[0].work -= work;
        prompts[shortest].sequence->prefill_left_us = MAX((int64_t)(work_done * us_per_work), 1);
        memmove(&prompts[shortest], &prompts[shortest + 1],
                (size_t)(count - shortest - 1) * sizeof *prompts);
    }
}

void forecast_prefills(struct scheduler *scheduler, double work, int64_t elapsed_us) {
    struct prefill_pace *pace = &scheduler->prefill_pace;
    struct unread_prompt prompts[MAX_SLOTS];
    int32_t count = list_unread(scheduler, prompts);
    /* The few rows of a prompt's last step are slow, and say nothing about the next prompt. */
    if (count == 0) {
        *pace = (struct prefill_pace){0};
        return;
    }
    double kept = exp(-(double)elapsed_us / PACE_MEMORY_US);
    pace->work = kept * pace->work + work;
    pace->elapsed_us = kept * pace->elapsed_us + (double)elapsed_us;
    play_out(prompts, count, pace->elapsed_us / pace->work);
}
