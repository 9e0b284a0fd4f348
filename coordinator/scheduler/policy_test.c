/* What the scheduler promises of fairness, drafts and the prefix cache, case by case. */
#include "base/testing.h"
#include "coordinator/scheduler/testing/simulation.h"

enum { BUDGET_US = 250000, DECODES = 3 };

static const struct scheduler_config ROOMY = {.slots = MODEL_SLOTS,
                                              .pages = MODEL_PAGES,
                                              .snapshots = 16,
                                              .chunk = MODEL_ROWS,
                                              .queue_limit = MAX_CLIENTS,
                                              .ranks = 1,
                                              .budget_us = BUDGET_US,
                                              .drafts = 7,
                                              .has_mtp = true};

/* The first `kept` tokens of `base`, then `added` new ones. */
static struct client *ask(struct world *world, const struct client *base, int32_t kept,
                          int32_t added, int32_t max_tokens, int32_t mark) {
    int32_t text[MODEL_CONTEXT];
    uint64_t seed = (uint64_t)world->submitted << 32;
    for (int32_t i = 0; i < kept + added; i++)
        text[i] = i < kept ? base->text[i] : random_below(&seed, MODEL_VOCABULARY);
    return world_submit(world, (struct sequence_spec){.prompt = text,
                                                      .prompt_count = kept + added,
                                                      .max_tokens = max_tokens,
                                                      .marks = {mark}});
}

static struct client *ask_anew(struct world *world, int32_t length, int32_t max_tokens) {
    return ask(world, NULL, 0, length, max_tokens, 0);
}

static int32_t text_length(const struct client *client) {
    return client->spec.prompt_count + client->generated;
}

static struct client *finished(struct client *client) {
    world_run(client->world, NULL);
    return client;
}

static void step(struct world *world) {
    assert_non_null(world_plan(world));
    world_commit(world);
}

static struct client *ask_within(struct world *world, struct grammar *grammar) {
    return world_submit(world, (struct sequence_spec){.prompt = (int32_t[]){world->submitted},
                                                      .prompt_count = 1,
                                                      .max_tokens = 600,
                                                      .grammar = grammar});
}

static struct scheduler_counters counters_under(struct grammar grammar, int32_t *steps) {
    struct scheduler_config config = ROOMY;
    config.drafts = 0;
    struct world *world = world_create(config);
    struct client *client = ask_within(world, &grammar);
    for (*steps = 0; client->sequence != NULL; world_commit(world))
        while (world_plan(world) != NULL)
            ++*steps;
    struct scheduler_counters counters = scheduler_counters(world->scheduler);
    world_run(world, NULL);
    world_free(world);
    return counters;
}

TEST(a_grammar_costs_no_steps_until_it_forbids_a_token_and_few_after) {
    int32_t steps;
    struct scheduler_counters counters = counters_under((struct grammar){INT32_MAX, 32}, &steps);
    assert_true(steps == 600 && counters.steps_ahead == 598 && counters.forbidden_tokens == 0);
    counters = counters_under((struct grammar){2, 32}, &steps);
    assert_in_range(counters.forbidden_tokens, 1, 3);
    assert_in_range(steps, 600, 606);
}

/* A third of the model grammar's masks are slow, and a free stream does not wait for those. */
TEST(only_a_stream_without_a_grammar_makes_a_row_go_without_its_mask) {
    for (int32_t free_streams = 0; free_streams <= 1; free_streams++) {
        struct scheduler_config config = ROOMY;
        config.drafts = 0;
        struct world *world = world_create(config);
        struct grammar grammar = {2, 32};
        ask_within(world, &grammar);
        ask_within(world, free_streams > 0 ? NULL : &grammar);
        world_run(world, NULL);
        uint64_t forbidden = scheduler_counters(world->scheduler).forbidden_tokens;
        assert_true(free_streams > 0 ? forbidden > 50 : forbidden <= 6);
        world_free(world);
    }
}

TEST(streams_keep_their_pace_beside_a_prompt_that_keeps_half_of_its_own) {
    struct world *world = world_create(ROOMY);
    int64_t alone_us = finished(ask_anew(world, 1000, 1))->first_token_us;
    assert_true(alone_us > 4 * BUDGET_US);
    struct client *decodes[DECODES];
    for (size_t i = 0; i < DECODES; i++)
        decodes[i] = ask_anew(world, 5, 200);
    step(world);
    int64_t began_us = world->now_us;
    assert_true(finished(ask_anew(world, 1000, 1))->first_token_us - began_us < 2 * alone_us);
    for (size_t i = 0; i < DECODES; i++)
        assert_in_range(decodes[i]->longest_gap_us, BUDGET_US / 2, BUDGET_US);
    world_free(world);
}

TEST(a_short_newcomer_overtakes_a_long_prompt_and_does_not_stop_it) {
    struct scheduler_config config = ROOMY;
    config.chunk = 64;
    struct world *world = world_create(config);
    struct client *slow = ask_anew(world, 1000, 1);
    step(world);
    for (int32_t turn = 1; turn <= 5; turn++) {
        struct client *quick = ask_anew(world, 30, 1);
        step(world);
        assert_true(quick->spent);
        assert_true(sequence_report(slow->sequence).computed_tokens >= 64 + 32 * turn);
    }
    finished(slow);
    world_free(world);
}

TEST(a_small_request_does_not_overtake_one_that_waits_for_pages) {
    struct scheduler_config config = ROOMY;
    config.pages = 4;
    struct world *world = world_create(config);
    ask_anew(world, 1, 20);
    ask_anew(world, 3 * PAGE_TOKENS + 1, 1);
    struct client *small = ask_anew(world, 1, 1);
    step(world);
    assert_int_equal(scheduler_load(world->scheduler).running, 1);
    finished(small);
    world_free(world);
}

TEST(the_youngest_stream_is_preempted_when_pages_run_out) {
    struct scheduler_config config = ROOMY;
    config.pages = 4;
    struct world *world = world_create(config);
    struct client *old = ask_anew(world, 200, 600), *young = ask_anew(world, 200, 600);
    world_run(world, old);
    assert_true(scheduler_counters(world->scheduler).preemptions > 0 && young->generated > 0);
    assert_true(old->longest_gap_us <= BUDGET_US && finished(young)->spent);
    world_free(world);
}

TEST(a_turn_that_extends_the_last_reads_none_of_it_again) {
    for (int32_t stop_after = 1; stop_after < 50; stop_after++) {
        struct world *world = world_create(ROOMY);
        struct client *first = ask_anew(world, 230, 100);
        first->stop_after = stop_after;
        int32_t length = text_length(finished(first));
        assert_int_equal(finished(ask(world, first, length, 9, 1, 0))->cached, length - 1);
        assert_int_equal(finished(ask(world, first, 230, 0, 1, 0))->cached, 229);
        assert_int_equal(finished(ask(world, first, 220, 40, 1, 0))->cached, 219);
        world_free(world);
    }
}

TEST(marks_and_branches_get_snapshots) {
    struct world *world = world_create(ROOMY);
    struct client *first = finished(ask(world, NULL, 0, 900, 1, 300));
    assert_int_equal(finished(ask(world, first, 300, 50, 1, 0))->cached, 299);
    assert_int_equal(finished(ask(world, first, 600, 50, 1, 0))->cached, 299);
    assert_int_equal(finished(ask(world, first, 600, 70, 1, 0))->cached, 599);
    world_free(world);
}

TEST(prompts_that_arrive_together_read_what_they_share_once) {
    struct world *world = world_create(ROOMY);
    struct client *first = ask_anew(world, 700, 50), *same = ask(world, first, 700, 0, 50, 0);
    struct client *branch = ask(world, first, 600, 50, 50, 0);
    while (same->generated == 0 || branch->generated == 0)
        step(world);
    assert_true(same->cached == 699 && branch->cached == 599);
    assert_int_equal(scheduler_load(world->scheduler).pages_used, 2 + 3);
    finished(first);
    world_free(world);
}

TEST(a_busy_agent_does_not_evict_an_idle_one) {
    struct scheduler_config config = ROOMY;
    config.snapshots = 8;
    struct world *world = world_create(config);
    struct client *idle = finished(ask(world, NULL, 0, 400, 20, 300));
    struct client *busy = finished(ask(world, idle, 300, 40, 20, 300));
    for (int32_t turn = 0; turn < 15; turn++) {
        int32_t kept = turn % 2 ? text_length(busy) : busy->spec.prompt_count;
        busy = finished(ask(world, busy, kept, 20, 20, 300));
        assert_int_equal(busy->cached, kept - 1);
    }
    assert_int_equal(finished(ask(world, idle, 420, 9, 1, 300))->cached, 419);
    assert_int_equal(finished(ask(world, idle, 300, 9, 1, 300))->cached, 299);
    world_free(world);
}

TEST(short_chats_do_not_evict_agents_or_their_system_prompt) {
    enum { AGENTS = 4, SYSTEM = 600, CHATS = 25 };
    struct scheduler_config config = ROOMY;
    config.snapshots = 24;
    struct world *world = world_create(config);
    struct client *agents[AGENTS] = {finished(ask(world, NULL, 0, SYSTEM + 250, 20, SYSTEM))};
    for (int32_t i = 1; i < AGENTS; i++)
        agents[i] = finished(ask(world, agents[0], SYSTEM, 250, 20, SYSTEM));
    for (int32_t round = 0; round < 2; round++) {
        for (int32_t i = 0; i < CHATS; i++)
            finished(ask_anew(world, 30, 10));
        for (int32_t i = 0; i < AGENTS; i++) {
            int32_t length = text_length(agents[i]);
            agents[i] = finished(ask(world, agents[i], length, 20, 20, SYSTEM));
            assert_int_equal(agents[i]->cached, length - 1);
        }
    }
    assert_int_equal(finished(ask(world, agents[0], SYSTEM, 9, 1, SYSTEM))->cached, SYSTEM - 1);
    world_free(world);
}

TEST(a_long_prompt_that_nobody_wants_gives_way_in_the_end) {
    struct scheduler_config config = ROOMY;
    config.snapshots = 3;
    struct world *world = world_create(config);
    struct client *old = finished(ask_anew(world, 400, 1));
    for (int32_t i = 0; i < 40; i++)
        finished(ask_anew(world, 40, 1));
    assert_int_equal(finished(ask(world, old, 400, 9, 1, 0))->cached, 0);
    world_free(world);
}

TEST(a_cancelled_prompt_keeps_its_progress) {
    struct world *world = world_create(ROOMY);
    struct client *first = ask_anew(world, 1000, 1);
    assert_non_null(world_plan(world));
    world_release(first);
    world_commit(world);
    assert_int_equal(finished(ask(world, first, 1000, 0, 1, 0))->cached, MODEL_ROWS);
    world_free(world);
}

static const struct inheritance NEWCOMER = {.kept = true, .donor = 0};

static struct world *recoverable_world(void) {
    struct scheduler_config config = ROOMY;
    config.chunk = 50;
    config.points = MODEL_POINTS;
    config.recovery_interval = 128;
    return world_create(config);
}

TEST(a_sequence_replays_at_most_an_interval_and_a_chunk) {
    for (int32_t steps = 0; steps < 80; steps++) {
        struct world *world = recoverable_world();
        const struct client *base = steps % 2 ? finished(ask(world, NULL, 0, 400, 1, 390)) : NULL;
        struct client *client = ask(world, base, base ? 390 : 0, 300, 300, 0);
        for (int32_t i = 0; i < steps / 2; i++)
            step(world);
        assert_non_null(world_plan(world));
        int32_t length = sequence_report(client->sequence).computed_tokens;
        world_recover(world, NEWCOMER, MODEL_PAGES);
        while (sequence_report(client->sequence).state == SEQUENCE_PREEMPTED) {
            world_commit(world);
            assert_non_null(world_plan(world));
        }
        assert_true(length - sequence_report(client->sequence).computed_tokens <= 128 + 50);
        assert_true(finished(client)->spent);
        world_free(world);
    }
}

TEST(an_idle_agent_finds_its_history_in_a_smaller_pool) {
    struct world *world = recoverable_world();
    finished(ask_anew(world, 900, 1));
    struct client *agent = finished(ask_anew(world, 500, 250));
    while (world_plan(world) != NULL) /* A step without rows gathers its last point. */
        world_commit(world);
    world_recover(world, NEWCOMER, 4);
    assert_in_range(finished(ask(world, agent, 750, 9, 1, 0))->cached, 750 - 128 / 4 - 1, 750);
    world_free(world);
}

TEST(a_request_that_keeps_failing_the_group_is_failed_and_the_others_go_on) {
    struct world *world = recoverable_world();
    struct client *before = ask_anew(world, 20, 300), *poison = ask_anew(world, 300, 1);
    struct client *after = ask_anew(world, 20, 300);
    int32_t crashes = 0;
    for (const struct step_plan *plan; (plan = world_plan(world)) != NULL; world_commit(world)) {
        bool fails = false;
        for (int32_t i = 0; i < plan->segment_count; i++)
            fails |= plan->segments[i].prompt_tokens == 300 &&
                     plan->segments[i].position + plan->segments[i].rows > 200;
        if (fails)
            world_recover(world, NEWCOMER, MODEL_PAGES);
        crashes += fails;
        assert_true(crashes < 20);
    }
    assert_true(poison->fatal && before->spent && after->spent && crashes >= MAX_CRASHES);
    world_free(world);
}

/* Each MTP draft costs `level_us` besides its row. */
static int32_t priced_depth(double rate, double row_us, double level_us) {
    struct decode_prices plain = {0}, drafted = {0};
    for (int32_t rows = 1; rows <= MAX_DECODE_ROWS; rows++) {
        decode_prices_note(&plain, rows, 1000 + row_us * rows);
        if (rows > 1)
            decode_prices_note(&drafted, rows, plain.us[rows] + level_us * (rows - 1));
    }
    struct draft_bid bid = {.rate = rate, .most = MAX_DRAFTS};
    choose_depths(&drafted, &plain, &bid, 1, false);
    return bid.depth;
}

static int32_t depth_at(double rate, double row_us) {
    return priced_depth(rate, row_us, 0);
}

TEST(mtp_drafts_are_fewer_than_free_ones_and_stop_when_they_do_not_pay) {
    assert_int_equal(priced_depth(0.8, 100, 0), 6);
    assert_int_equal(priced_depth(0.8, 100, 150), 4);
    assert_int_equal(priced_depth(0.12, 100, 0), 1);
    assert_int_equal(priced_depth(0.12, 100, 150), 0);
}

/* The best of (1 + rate + ... + rate^depth) / (1000 + row_us * (1 + depth)). */
TEST(depth_follows_acceptance_and_price) {
    assert_int_equal(depth_at(0.1, 250), 0);
    assert_int_equal(depth_at(0.5, 250), 1);
    assert_int_equal(depth_at(0.8, 250), 4);
    assert_int_equal(depth_at(0.8, 1500), 1);
    assert_int_equal(depth_at(0.99, 250), MAX_DRAFTS);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_grammar_costs_no_steps_until_it_forbids_a_token_and_few_after),
        cmocka_unit_test(only_a_stream_without_a_grammar_makes_a_row_go_without_its_mask),
        cmocka_unit_test(streams_keep_their_pace_beside_a_prompt_that_keeps_half_of_its_own),
        cmocka_unit_test(a_short_newcomer_overtakes_a_long_prompt_and_does_not_stop_it),
        cmocka_unit_test(a_small_request_does_not_overtake_one_that_waits_for_pages),
        cmocka_unit_test(the_youngest_stream_is_preempted_when_pages_run_out),
        cmocka_unit_test(a_turn_that_extends_the_last_reads_none_of_it_again),
        cmocka_unit_test(marks_and_branches_get_snapshots),
        cmocka_unit_test(prompts_that_arrive_together_read_what_they_share_once),
        cmocka_unit_test(a_busy_agent_does_not_evict_an_idle_one),
        cmocka_unit_test(short_chats_do_not_evict_agents_or_their_system_prompt),
        cmocka_unit_test(a_long_prompt_that_nobody_wants_gives_way_in_the_end),
        cmocka_unit_test(a_cancelled_prompt_keeps_its_progress),
        cmocka_unit_test(a_sequence_replays_at_most_an_interval_and_a_chunk),
        cmocka_unit_test(an_idle_agent_finds_its_history_in_a_smaller_pool),
        cmocka_unit_test(a_request_that_keeps_failing_the_group_is_failed_and_the_others_go_on),
        cmocka_unit_test(depth_follows_acceptance_and_price),
        cmocka_unit_test(mtp_drafts_are_fewer_than_free_ones_and_stop_when_they_do_not_pay),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
