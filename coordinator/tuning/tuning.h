/* The settings that come from measuring a loaded group: where the indexer is split, and which
 * expert form each window takes. None changes an answer. */
#ifndef COORDINATOR_TUNING_TUNING_H
#define COORDINATOR_TUNING_TUNING_H

#include "coordinator/engine/engine.h"
#include "coordinator/tuning/expert_race.h"

struct tuning {
    const struct engine_config *config;
    const struct model_shape *shape;
    const struct membership *group;
    struct ready timings[MAX_RANKS]; /* of the first group, which was whole */
    bool racing;
    struct expert_race race;
    struct race_prices prices;
    struct step_plan plan;
    struct segment segment;
    int32_t tokens[MAX_DECODE_ROWS], page;
};

/* The pointers are borrowed. Leaves `racing` set if steps must be timed first. */
void tuning_begin(struct tuning *tuning, const struct engine_config *config,
                  const struct model_shape *shape, const struct membership *group);

/* While `racing`: a step to run alone, and then what it took. */
const struct step_plan *tuning_next_heat(struct tuning *tuning);
void tuning_note_heat(struct tuning *tuning, uint64_t elapsed_us);

/* Also logs where the indexer is split. */
struct scheduler_config tuned_scheduler(const struct tuning *tuning);

#endif
