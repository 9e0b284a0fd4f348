/* The expert race's prices, kept between starts in $XDG_CACHE_HOME/lockstep or ~/.cache/lockstep.
 */
#ifndef COORDINATOR_TUNING_RACE_RECORD_H
#define COORDINATOR_TUNING_RACE_RECORD_H

#include "coordinator/tuning/expert_race.h"

/* Adds a rank to `key`, which starts at 0. With every rank added, the key covers all that the
 * prices depend on: the workers' build and GPUs, the model, and the rank count. */
uint64_t race_key(uint64_t key, const struct hello *hello, struct precision precision,
                  int32_t max_rows);

/* Returns false if there is no record, or it is damaged. */
bool race_record_load(uint64_t key, struct race_prices *prices);

struct status race_record_save(uint64_t key, const struct race_prices *prices);

#endif
