/* Divides a step's indexer rows among the ranks. */
#ifndef COORDINATOR_SCHEDULER_ROW_SPLIT_H
#define COORDINATOR_SCHEDULER_ROW_SPLIT_H

#include "proto/message.h"

struct row_costs {
    int32_t fixed;        /* of any row, in units of scoring one pool */
    int32_t picked_pools; /* a row with no more pools than this takes them all, unscored */
};

int64_t row_cost(struct row_costs costs, int32_t position);

/* Sets the plan's split. Each share's cost is within one row of an even part; it may be empty. */
void split_rows(struct step_plan *plan, struct row_costs costs, int32_t ranks);

#endif
