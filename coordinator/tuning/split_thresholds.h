/* Finds the position from which each split of the indexer pays, given the ranks' timings. */
#ifndef COORDINATOR_TUNING_SPLIT_THRESHOLDS_H
#define COORDINATOR_TUNING_SPLIT_THRESHOLDS_H

#include "proto/message.h"

enum { SPLIT_NEVER = -1 };

/* Returns the first position at which `split` saves more than its exchange costs, or SPLIT_NEVER if
 * that is not below `context`. Each time counts as the slowest rank's. */
int32_t split_threshold(enum index_split split, const struct ready *timings, int32_t ranks,
                        int32_t context);

#endif
