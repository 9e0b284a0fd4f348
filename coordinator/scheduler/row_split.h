/* Divides a step's indexer rows among the ranks. */
#ifndef COORDINATOR_SCHEDULER_ROW_SPLIT_H
#define COORDINATOR_SCHEDULER_ROW_SPLIT_H

#include "coordinator/tuning/cost_model.h"
#include "proto/message.h"

/* Sets the plan's split. Each rank's row range costs within one row of the mean, and may be empty.
 */
void split_rows(struct step_plan *plan, struct row_costs costs, int32_t ranks);

#endif
