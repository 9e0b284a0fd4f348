/* Forecasts when each prompt will have been read. Nothing is scheduled by the forecast. */
#ifndef COORDINATOR_SCHEDULER_FORECAST_H
#define COORDINATOR_SCHEDULER_FORECAST_H

#include "coordinator/scheduler/state.h"

/* A step with this much prefill work has been committed, and took this long. Sets the
 * `prefill_left_us` of every sequence that is still in prefill. */
void forecast_prefills(struct scheduler *scheduler, double work, int64_t elapsed_us);

#endif
