/* What a row costs, counted from the model's shape. The scheduler paces prefill and splits the
 * indexer by these costs, and the group sets a step's deadline by them. */
#ifndef COORDINATOR_TUNING_COST_MODEL_H
#define COORDINATOR_TUNING_COST_MODEL_H

#include "proto/message.h"
#include "proto/model/shape.h"

/* Costs are in units of scoring one pool of index keys in every DSA layer. */
struct row_costs {
    int32_t fixed;        /* what any row costs */
    int32_t picked_pools; /* A row with no more pools than this takes them all, unscored. */
};

/* These give the costs of all of a row's work, and of its indexer alone. */
struct row_costs step_row_costs(const struct model_shape *shape);
struct row_costs index_row_costs(const struct model_shape *shape);

int64_t row_cost(struct row_costs costs, int32_t position);

/* Returns how long a step's work would take a device far slower than any healthy one. */
int64_t step_allowance_ms(const struct model_shape *shape, enum device_kind device,
                          const struct step_plan *plan);

#endif
