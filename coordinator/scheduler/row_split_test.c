#include "coordinator/scheduler/row_split.h"

#include <stdlib.h>
#include <sys/param.h>

#include "base/testing.h"

static const struct row_costs COSTS = {.fixed = 128, .picked_pools = 512};

static void assert_bounds(struct segment segment, int32_t ranks, const int32_t *bounds) {
    struct step_plan plan = {.segment_count = 1, .token_count = segment.rows, .segments = &segment};
    split_rows(&plan, COSTS, ranks);
    assert_int_equal(plan.index_split, INDEX_SPLIT_ROWS);
    assert_memory_equal(plan.row_bounds, bounds, sizeof plan.row_bounds);
}

TEST(a_row_scores_only_when_it_must_choose) {
    assert_int_equal(row_cost(COSTS, 2050), 128);
    assert_int_equal(row_cost(COSTS, 2051), 128 + 513);
}

TEST(equal_rows_split_evenly_and_a_share_may_be_empty) {
    assert_bounds((struct segment){.rows = 2048}, 2, (int32_t[]){0, 1024, 2048, 2048, 2048});
    assert_bounds((struct segment){.position = 9000, .rows = 1}, 3, (int32_t[]){0, 0, 1, 1, 1});
}

TEST(every_share_is_within_a_row_of_even) {
    uint64_t seed = 1;
    for (int32_t round = 0; round < 500; round++) {
        struct segment segments[3];
        struct step_plan plan = {.segment_count = 1 + round % 3, .segments = segments};
        int64_t before[3 * 2048 + 1] = {0}, dearest = 0;
        for (int32_t i = 0; i < plan.segment_count; i++) {
            segments[i].position = random_below(&seed, 1 << random_below(&seed, 24));
            segments[i].rows = 1 + random_below(&seed, 1 << random_below(&seed, 12));
            for (int32_t row = 0; row < segments[i].rows; row++, plan.token_count++) {
                int64_t cost = row_cost(COSTS, segments[i].position + row);
                before[plan.token_count + 1] = before[plan.token_count] + cost;
                dearest = MAX(dearest, cost);
            }
        }
        int32_t ranks = 1 + random_below(&seed, MAX_RANKS);
        split_rows(&plan, COSTS, ranks);
        assert_int_equal(plan.row_bounds[ranks], plan.token_count);
        for (int32_t rank = 0; rank < ranks; rank++) {
            int64_t share = before[plan.row_bounds[rank + 1]] - before[plan.row_bounds[rank]];
            assert_true(llabs(share * ranks - before[plan.token_count]) <= dearest * ranks);
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_row_scores_only_when_it_must_choose),
        cmocka_unit_test(equal_rows_split_evenly_and_a_share_may_be_empty),
        cmocka_unit_test(every_share_is_within_a_row_of_even),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
