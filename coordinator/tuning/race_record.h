/* The expert race's prices, kept between starts in $XDG_CACHE_HOME/lockstep or ~/.cache/lockstep.
 */
#ifndef COORDINATOR_TUNING_RACE_RECORD_H
#define COORDINATOR_TUNING_RACE_RECORD_H

#include "coordinator/group/membership.h"
#include "coordinator/tuning/expert_race.h"

/* Of all that the prices depend on: the workers' build and GPUs, the model, and the rank count. */
uint64_t race_key(const struct membership *group);

/* False if there is no record, or it is damaged. */
bool race_record_load(uint64_t key, struct race_prices *prices);

struct status race_record_save(uint64_t key, const struct race_prices *prices);

#endif
