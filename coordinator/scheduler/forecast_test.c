/* Holds each prompt's forecast against the time at which the simulation gives its first token. */
#include "base/testing.h"
#include "coordinator/scheduler/testing/simulation.h"

static const struct scheduler_config SMALL_CHUNKS = {.slots = MODEL_SLOTS,
                                                     .pages = MODEL_PAGES,
                                                     .chunk = 32,
                                                     .queue_limit = MAX_CLIENTS,
                                                     .ranks = 1,
                                                     .budget_us = 250000};

static struct client *ask(struct world *world, int32_t length) {
    int32_t text[MODEL_CONTEXT];
    uint64_t seed = (uint64_t)world->submitted << 32;
    for (int32_t i = 0; i < length; i++)
        text[i] = random_below(&seed, MODEL_VOCABULARY);
    return world_submit(
        world, (struct sequence_spec){.prompt = text, .prompt_count = length, .max_tokens = 1});
}

static void step(struct world *world) {
    assert_non_null(world_plan(world));
    world_commit(world);
}

static int64_t forecast_us(const struct client *client) {
    return sequence_report(client->sequence).prefill_left_us;
}

/* The second prompt gets no rows at first, and the oldest speeds up once the others have ended. */
TEST(prompts_that_share_their_steps_end_within_a_tenth_of_their_forecasts) {
    enum { PROMPTS = 3 };
    struct world *world = world_create(SMALL_CHUNKS);
    struct client *clients[PROMPTS] = {ask(world, 1000), ask(world, 500), ask(world, 250)};
    step(world);
    int64_t began_us = world->now_us, forecasts_us[PROMPTS];
    for (size_t i = 0; i < PROMPTS; i++)
        forecasts_us[i] = forecast_us(clients[i]);
    world_run(world, NULL);
    for (size_t i = 0; i < PROMPTS; i++) {
        int64_t took_us = clients[i]->first_token_us - began_us;
        assert_in_range(forecasts_us[i], took_us * 9 / 10, took_us * 11 / 10);
    }
    world_free(world);
}

TEST(a_short_prompt_that_has_ended_does_not_slow_the_next_forecast) {
    int64_t forecasts_us[2];
    for (int32_t earlier = 0; earlier <= 1; earlier++) {
        struct world *world = world_create(SMALL_CHUNKS);
        if (earlier > 0)
            world_run(world, ask(world, 2));
        struct client *client = ask(world, 1000);
        assert_int_equal(forecast_us(client), 0);
        step(world);
        forecasts_us[earlier] = forecast_us(client);
        world_run(world, NULL);
        world_free(world);
    }
    assert_true(forecasts_us[0] > 0 && forecasts_us[1] == forecasts_us[0]);
}

TEST(a_lost_rank_withdraws_the_forecast) {
    struct world *world = world_create(SMALL_CHUNKS);
    struct client *client = ask(world, 1000);
    step(world);
    assert_true(forecast_us(client) > 0);
    world_recover(world, (struct inheritance){.donor = NO_DONOR}, MODEL_PAGES);
    assert_int_equal(forecast_us(client), 0);
    world_run(world, NULL);
    world_free(world);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(prompts_that_share_their_steps_end_within_a_tenth_of_their_forecasts),
        cmocka_unit_test(a_short_prompt_that_has_ended_does_not_slow_the_next_forecast),
        cmocka_unit_test(a_lost_rank_withdraws_the_forecast),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
