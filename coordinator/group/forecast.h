/* The memory plan that a group would get with a node for each rank, from the offers of one local
 * worker that loads nothing. */
#ifndef COORDINATOR_GROUP_FORECAST_H
#define COORDINATOR_GROUP_FORECAST_H

#include "coordinator/group/group.h"

struct forecast {
    struct hello worker;
    struct offer offers[MAX_RANKS];
    struct memory_plan plan;
    int32_t surviving_context; /* after the loss of a rank; 0 if the model would not fit */
};

/* `available_bytes` is each node's, after its reserve; 0 stands for this one's. It blocks. */
struct status group_forecast(const struct group_config *config, uint64_t available_bytes,
                             struct forecast *forecast);

#endif
