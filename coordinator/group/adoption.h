/* Whether a coordinator's first group keeps the cache that its workers hold from an earlier one. */
#ifndef COORDINATOR_GROUP_ADOPTION_H
#define COORDINATOR_GROUP_ADOPTION_H

#include "coordinator/group/memory_plan.h"

/* Returns a mask of the ranks that hold the cache with the most tokens, and gives the plan that
 * cache's pages and points. Returns 0, and leaves the plan, if that would cost too much. */
int32_t adopt_held_cache(const struct memory_demand *demand, struct memory_plan *plan);

#endif
