#ifndef COORDINATOR_GROUP_STEP_DEADLINE_H
#define COORDINATOR_GROUP_STEP_DEADLINE_H

#include "proto/message.h"
#include "proto/model/shape.h"

/* Returns how long a step's work would take a device far slower than any healthy one. */
int64_t step_allowance_ms(const struct model_shape *shape, enum device_kind device,
                          const struct step_plan *plan);

#endif
