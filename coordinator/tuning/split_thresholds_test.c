#include "coordinator/tuning/split_thresholds.h"

#include "base/testing.h"

enum { CONTEXT = 1 << 20 };

/* 100 us, and 1 us for every 8 pools. */
static struct ready timed(float exchange_us) {
    struct split_timing timing = {512, 8704, 164, 1188, exchange_us};
    return (struct ready){.rows = timing, .pools = timing};
}

static int32_t threshold(enum index_split split, int32_t ranks, float exchange_us) {
    struct ready all[] = {timed(1), timed(exchange_us), timed(1), timed(1)};
    return split_threshold(split, all, ranks, CONTEXT);
}

TEST(a_split_starts_where_it_saves_the_slowest_exchange) {
    assert_int_equal(threshold(INDEX_SPLIT_ROWS, 2, 300), (600 - 100) * 8 * POOL_TOKENS);
    assert_int_equal(threshold(INDEX_SPLIT_ROWS, 4, 300), (400 - 100) * 8 * POOL_TOKENS);
    assert_int_equal(threshold(INDEX_SPLIT_POOLS, 2, 300), 600 * 8 * POOL_TOKENS);
}

TEST(a_cheap_exchange_pays_as_soon_as_rows_select) {
    assert_int_equal(threshold(INDEX_SPLIT_ROWS, 2, 1), 512 * POOL_TOKENS);
    assert_int_equal(threshold(INDEX_SPLIT_POOLS, 2, 1), 512 * POOL_TOKENS);
}

TEST(a_split_that_saves_nothing_is_never_used) {
    assert_int_equal(threshold(INDEX_SPLIT_ROWS, 1, 1), SPLIT_NEVER);
    assert_int_equal(threshold(INDEX_SPLIT_ROWS, 2, 1e30f), SPLIT_NEVER);
    assert_int_equal(threshold(INDEX_SPLIT_POOLS, 2, 20000), SPLIT_NEVER);
    struct ready all[2] = {0};
    assert_int_equal(split_threshold(INDEX_SPLIT_ROWS, all, 2, CONTEXT), SPLIT_NEVER);
    all[0].pools = all[1].pools = (struct split_timing){512, 8704, 100, 90, 5};
    assert_int_equal(split_threshold(INDEX_SPLIT_POOLS, all, 2, CONTEXT), SPLIT_NEVER);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_split_starts_where_it_saves_the_slowest_exchange),
        cmocka_unit_test(a_cheap_exchange_pays_as_soon_as_rows_select),
        cmocka_unit_test(a_split_that_saves_nothing_is_never_used),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
