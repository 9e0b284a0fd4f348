#include "coordinator/scheduler/row_split.h"

static int64_t total_cost(const struct step_plan *plan, struct row_costs costs) {
    int64_t total = 0;
    for (int32_t i = 0; i < plan->segment_count; i++)
        for (int32_t row = 0; row < plan->segments[i].rows; row++)
            total += row_cost(costs, plan->segments[i].position + row);
    return total;
}

/* With the costs laid end to end and cut evenly, a row goes to the rank whose range holds its
 * middle. */
void split_rows(struct step_plan *plan, struct row_costs costs, int32_t ranks) {
    int64_t total = total_cost(plan, costs), before = 0;
    INVARIANT(costs.fixed > 0 && total > 0);
    int32_t range_rows[MAX_RANKS] = {0};
    for (int32_t i = 0; i < plan->segment_count; i++) {
        for (int32_t row = 0; row < plan->segments[i].rows; row++) {
            int64_t cost = row_cost(costs, plan->segments[i].position + row);
            range_rows[(2 * before + cost) * ranks / (2 * total)]++;
            before += cost;
        }
    }
    plan->index_split = INDEX_SPLIT_ROWS;
    plan->row_bounds[0] = 0;
    for (int32_t rank = 0; rank < MAX_RANKS; rank++)
        plan->row_bounds[rank + 1] = plan->row_bounds[rank] + range_rows[rank];
}
