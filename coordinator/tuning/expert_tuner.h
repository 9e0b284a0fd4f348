/* Gets the expert race's prices: from the record of an earlier start, or else by making each trial
 * a step for the group to run. The outcome is logged and recorded. */
#ifndef COORDINATOR_TUNING_EXPERT_TUNER_H
#define COORDINATOR_TUNING_EXPERT_TUNER_H

#include "coordinator/tuning/expert_race.h"

/* A zeroed tuner is not racing, and has no prices. */
struct expert_tuner {
    bool racing;
    struct race_prices prices;
    uint64_t key;
    int32_t vocabulary;
    struct expert_race race;
    struct step_plan plan;
    struct segment segment;
    int32_t tokens[MAX_DECODE_ROWS], page;
};

const char *expert_form_name(enum expert_form form);

/* Leaves `racing` set unless there is a record under `key`, which is from race_key(). */
void tuner_begin(struct expert_tuner *tuner, uint64_t key, int32_t max_rows, int32_t vocabulary);

/* While the tuner is `racing`, the caller runs the step that the first gives, alone, and tells the
 * second what it took. */
const struct step_plan *tuner_next_trial(struct expert_tuner *tuner);
void tuner_note_trial(struct expert_tuner *tuner, uint64_t elapsed_us);

#endif
