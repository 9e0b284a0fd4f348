#include "coordinator/scheduler/row_split.h"

int64_t row_cost(struct row_costs costs, int32_t position) {
    int32_t pools = (position + 1) / POOL_TOKENS;
    return (int64_t)costs.fixed + (pools > costs.picked_pools ? pools : 0);
}

static int64_t total_cost(const struct step_plan *plan, struct row_costs costs) {
    int64_t total = 0;
    for (int32_t i = 0; i < plan->segment_count; i++)
        for (int32_t row = 0; row < plan->segments[i].rows; row++)
            total += row_cost(costs, plan->segments[i].position + row);
    return total;
}

/* With the costs laid end to end and cut evenly, a row goes to the part that holds its middle. */
void split_rows(struct step_plan *plan, struct row_costs costs, int32_t ranks) {
    int64_t total = total_cost(plan, costs), before = 0;
    INVARIANT(costs.fixed > 0 && total > 0);
    int32_t shares[MAX_RANKS] = {0};
    for (int32_t i = 0; i < plan->segment_count; i++) {
        for (int32_t row = 0; row < plan->segments[i].rows; row++) {
            int64_t cost = row_cost(costs, plan->segments[i].position + row);
            shares[(2 * before + cost) * ranks / (2 * total)]++;
            before += cost;
        }
    }
    plan->index_split = INDEX_SPLIT_ROWS;
    plan->row_bounds[0] = 0;
    for (int32_t rank = 0; rank < MAX_RANKS; rank++)
        plan->row_bounds[rank + 1] = plan->row_bounds[rank] + shares[rank];
}
