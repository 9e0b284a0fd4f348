/* Whether a coordinator's first group keeps the cache that its workers hold from an earlier one. */
#ifndef COORDINATOR_GROUP_ADOPTION_H
#define COORDINATOR_GROUP_ADOPTION_H

#include "coordinator/group/memory_plan.h"

/* Covers the settings in the demand, and not the offers. */
uint64_t demand_hash(const struct memory_demand *demand);

/* Gives the plan the pages and points of the held cache that has the most tokens, so that no rank
 * has to copy its pool, and returns a mask of the ranks that hold that cache. Returns 0 if it is
 * empty. Leaves the plan, and returns 0, if the held pool does not suit the demand. */
int32_t adopt_held_cache(const struct memory_demand *demand, struct memory_plan *plan);

#endif
