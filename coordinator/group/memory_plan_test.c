#include "coordinator/group/memory_plan.h"

#include "base/testing.h"

#define GIB (UINT64_C(1) << 30)
#define MIB (UINT64_C(1) << 20)

static const struct hello FIRST = {.host = "first", .memory_id = "a"};
static const struct hello SECOND = {.host = "second", .memory_id = "b"};
static struct offer *const offers = (struct offer[2]){0};
static struct memory_plan plan;

/* With 4 slots, each rank needs 4 GiB before its first page. */
static struct memory_demand two_ranks(const struct hello *second, uint64_t available_bytes) {
    offers[0] = offers[1] =
        (struct offer){2 * GIB, GIB, GIB / 4, MIB, .available_bytes = available_bytes};
    return (struct memory_demand){2, {&FIRST, second},     {offers, offers + 1},
                                  4, 10 * PAGE_TOKENS + 1, .context_is_firm = false};
}

static void assert_plan(const struct memory_demand *demand, int32_t pages, int32_t context) {
    assert_ok(plan_memory(demand, &plan));
    assert_int_equal(plan.pages, pages);
    assert_int_equal(plan.context, context);
}

TEST(the_tightest_memory_sets_the_pages) {
    struct memory_demand demand = two_ranks(&SECOND, 5 * GIB);
    assert_plan(&demand, 44, demand.context);
    offers[1].available_bytes = 4 * GIB + 11 * MIB;
    assert_plan(&demand, 11, demand.context);
    offers[1].available_bytes--;
    assert_plan(&demand, 10, 10 * PAGE_TOKENS);

    demand.context_is_firm = true;
    assert_fails_with(plan_memory(&demand, &plan), "on second, rank 1 needs 2.0 GiB of weights");
    assert_fails_with(plan_memory(&demand, &plan), "use --context 2560");
}

TEST(ranks_that_share_memory_add_up) {
    struct memory_demand demand = two_ranks(&FIRST, 8 * GIB + 30 * MIB);
    assert_plan(&demand, 15, demand.context);
    demand = two_ranks(&FIRST, 5 * GIB);
    assert_fails_with(plan_memory(&demand, &plan), "lower --context, --parallel or --chunk");
    demand = two_ranks(&FIRST, 3 * GIB);
    assert_fails_with(plan_memory(&demand, &plan), "3.0 GiB is available; free some memory");
}

TEST(leaving_out_the_tower_frees_its_bytes_on_every_rank) {
    struct memory_demand demand = two_ranks(&FIRST, 6 * GIB + 2 * MIB);
    offers[0].vision_bytes = offers[1].vision_bytes = GIB;
    assert_true(failed(plan_memory(&demand, &plan)) && fits_without_tower(demand));
    offers[1].vision_bytes--;
    assert_false(fits_without_tower(demand));
}

TEST(snapshots_leave_most_of_the_room_to_pages) {
    struct memory_demand demand = two_ranks(&SECOND, 8 * GIB);
    demand.most_snapshots = 16;
    assert_plan(&demand, 11 * (4 + 4), demand.context);
    assert_int_equal(plan.snapshots, 4);
    demand.context = 3600 * PAGE_TOKENS;
    assert_plan(&demand, 3072, 3072 * PAGE_TOKENS);
    demand.context_is_firm = true;
    assert_plan(&demand, 3840, demand.context);
    assert_int_equal(plan.snapshots, 1);
    demand.most_pages = 3700;
    assert_plan(&demand, 3700, demand.context);
}

TEST(recovery_points_share_the_snapshots_room_and_held_memory_counts) {
    struct memory_demand demand = two_ranks(&SECOND, GIB);
    for (int32_t i = 0; i < demand.ranks; i++) {
        offers[i].point_bytes = GIB / 2;
        offers[i].held_bytes = 11 * GIB;
    }
    demand.most_snapshots = demand.most_points = 16;
    assert_ok(plan_memory(&demand, &plan));
    assert_true(plan.snapshots == 4 && plan.points == 2 && plan_fits(&demand, &plan));
    demand.points_are_firm = true;
    demand.most_points = 15;
    assert_ok(plan_memory(&demand, &plan));
    assert_true(plan.snapshots == 0 && plan.points == 15);
    offers[1].held_bytes -= GIB;
    assert_false(plan_fits(&demand, &plan));
}

TEST(pages_that_cost_nothing_stay_within_the_limit) {
    struct memory_demand demand = two_ranks(&SECOND, UINT64_MAX);
    offers[0].page_bytes = offers[1].page_bytes = 0;
    demand.slots = MAX_SLOTS;
    demand.context = MAX_CONTEXT;
    assert_plan(&demand, MAX_PAGES, MAX_CONTEXT);
}

static struct memory_demand with_attention_of(uint64_t bytes, uint64_t available_bytes) {
    struct memory_demand demand = two_ranks(&SECOND, available_bytes);
    offers[0].whole_attention_bytes = offers[1].whole_attention_bytes = bytes;
    return demand;
}

TEST(only_spare_pages_pay_for_whole_attention) {
    struct memory_demand demand = with_attention_of(9 * MIB, 4 * GIB + 20 * MIB);
    assert_plan(&demand, 11, demand.context);
    assert_true(plan.whole_attention && plan_fits(&demand, &plan));
    offers[1].available_bytes--;
    assert_false(plan_fits(&demand, &plan));
    assert_plan(&demand, 19, demand.context);
    assert_false(plan.whole_attention);

    demand = with_attention_of(9 * MIB, 4 * GIB + 20 * MIB);
    demand.most_pages = 12;
    assert_plan(&demand, 12, demand.context);
    assert_false(plan.whole_attention);

    demand = with_attention_of(7 * GIB / 2, 8 * GIB);
    offers[0].point_bytes = offers[1].point_bytes = GIB / 2;
    demand.most_points = 2;
    demand.context_is_firm = true;
    assert_plan(&demand, 44, demand.context);
    assert_true(plan.points == 2 && !plan.whole_attention);
}

TEST(a_named_attention_layout_is_obeyed) {
    struct memory_demand demand = with_attention_of(15 * MIB, 4 * GIB + 20 * MIB);
    demand.attention_layout = ATTENTION_WHOLE;
    assert_plan(&demand, 5, 5 * PAGE_TOKENS);
    assert_true(plan.whole_attention && most_pages_that_fit(&demand) == 5);
    demand = with_attention_of(MIB, 8 * GIB);
    demand.attention_layout = ATTENTION_SLICED;
    assert_plan(&demand, 44, demand.context);
    assert_false(plan.whole_attention);
}

TEST(a_shortage_mentions_the_drivers_pools_only_on_a_node_that_has_them) {
    struct memory_demand demand = two_ranks(&SECOND, 5 * GIB);
    offers[1].available_bytes = GIB;
    offers[0].driver_keeps_memory = true;
    assert_null(strstr(plan_memory(&demand, &plan).message, "driver"));
    offers[1].driver_keeps_memory = offers[1].has_vision = true;
    assert_fails_with(plan_memory(&demand, &plan),
                      "NVreg_EnableSystemMemoryPools=0, as `lockstep doctor` explains");
}

TEST(only_memory_that_is_not_held_yet_has_to_be_reclaimed) {
    struct memory_demand demand = two_ranks(&FIRST, 20 * GIB);
    plan = (struct memory_plan){.pages = 1024};
    offers[0].unused_bytes = offers[1].unused_bytes = 7 * GIB;
    assert_non_null(strstr(describe_reclaim(&demand, &plan, 0).warning,
                           "10.0 GiB is to be allocated and MemFree is only 7.0 GiB"));
    assert_false(describe_reclaim(&demand, &plan, 1).is_needed);
    offers[1].held_bytes = 2 * GIB;
    struct reclaim_report little = describe_reclaim(&demand, &plan, 0);
    assert_true(little.is_needed && little.warning[0] == '\0');
    offers[1].held_bytes = 3 * GIB;
    assert_false(describe_reclaim(&demand, &plan, 0).is_needed);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_tightest_memory_sets_the_pages),
        cmocka_unit_test(ranks_that_share_memory_add_up),
        cmocka_unit_test(leaving_out_the_tower_frees_its_bytes_on_every_rank),
        cmocka_unit_test(snapshots_leave_most_of_the_room_to_pages),
        cmocka_unit_test(recovery_points_share_the_snapshots_room_and_held_memory_counts),
        cmocka_unit_test(pages_that_cost_nothing_stay_within_the_limit),
        cmocka_unit_test(only_spare_pages_pay_for_whole_attention),
        cmocka_unit_test(a_named_attention_layout_is_obeyed),
        cmocka_unit_test(a_shortage_mentions_the_drivers_pools_only_on_a_node_that_has_them),
        cmocka_unit_test(only_memory_that_is_not_held_yet_has_to_be_reclaimed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
