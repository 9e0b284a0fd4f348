/* What the scheduler promises of images, case by case. scheduler_test.c mixes them with all else.
 */
#include "base/testing.h"
#include "coordinator/scheduler/testing/simulation.h"

enum { BUDGET_US = 250000, LARGEST = MODEL_IMAGES - 1, TEXT = 40 };

static struct world *roomy_world(int32_t chunk) {
    return world_create((struct scheduler_config){.slots = MODEL_SLOTS,
                                                  .pages = MODEL_PAGES,
                                                  .snapshots = 16,
                                                  .points = MODEL_POINTS,
                                                  .recovery_interval = 32,
                                                  .chunk = chunk,
                                                  .queue_limit = MAX_CLIENTS,
                                                  .ranks = 2,
                                                  .budget_us = BUDGET_US});
}

/* The prompt is any earlier client's whole text, and then the image between two runs of text. */
static struct client *show(struct world *world, const struct client *earlier, int32_t image) {
    int32_t text[MODEL_CONTEXT] = {0}, count = 0;
    if (earlier != NULL) {
        count = earlier->spec.prompt_count + earlier->generated;
        memcpy(text, earlier->text, (size_t)count * sizeof *text);
    }
    count += TEXT + put_model_image(&MODEL_IMAGE[image], text + count + TEXT) + TEXT;
    return world_submit(
        world, (struct sequence_spec){.prompt = text, .prompt_count = count, .max_tokens = 4});
}

static uint64_t towered(const struct world *world) {
    return scheduler_counters(world->scheduler).tower_images;
}

static void step(struct world *world) {
    assert_non_null(world_plan(world));
    world_commit(world);
}

TEST(a_turn_runs_the_tower_only_for_its_new_image) {
    struct world *world = roomy_world(MODEL_ROWS);
    const struct client *turn = NULL;
    for (int32_t image = 1; image <= 5; image++) {
        turn = show(world, turn, image);
        world_run(world, NULL);
        assert_int_equal(towered(world), image);
    }
    world_free(world);
}

TEST(a_reply_keeps_its_token_budget_while_the_tower_runs) {
    struct world *world = roomy_world(MODEL_ROWS);
    struct client *reply = world_submit(
        world,
        (struct sequence_spec){.prompt = &(int32_t){1}, .prompt_count = 1, .max_tokens = 99});
    step(world);
    world_run(world, show(world, NULL, LARGEST));
    assert_non_null(reply->sequence);
    assert_in_range(reply->longest_gap_us, BUDGET_US / 2, BUDGET_US);
    assert_in_range(scheduler_counters(world->scheduler).tower_steps, 4, MODEL_TOWER.depth / 2);
    world_run(world, NULL);
    world_free(world);
}

TEST(recovery_goes_on_from_the_middle_of_an_image) {
    struct world *world = roomy_world(50);
    struct client *client = show(world, NULL, LARGEST);
    while (sequence_report(client->sequence).computed_tokens < 250)
        step(world);
    world_recover(world, (struct inheritance){true, NO_DONOR}, MODEL_PAGES);
    world_run(world, NULL);
    assert_true(client->spent);
    assert_int_equal(towered(world), 2);
    assert_in_range(scheduler_counters(world->scheduler).replayed_tokens, 1, 100);
    world_free(world);
}

TEST(an_image_that_keeps_stopping_the_group_fails_its_own_request) {
    struct world *world = roomy_world(MODEL_ROWS);
    struct client *client = show(world, NULL, LARGEST);
    for (int32_t crashes = 0; client->sequence != NULL;) {
        assert_true(crashes < MAX_CRASHES);
        if (world_plan(world)->tower.pieces == 0) {
            world_commit(world);
            continue;
        }
        world_recover(world, (struct inheritance){true, NO_DONOR}, MODEL_PAGES);
        crashes++;
    }
    assert_true(client->fatal);
    world_run(world, NULL);
    world_free(world);
}

/* Two images whose first tokens are alike by chance must not share the rows of those. */
TEST(a_prefix_is_not_resumed_where_it_holds_only_part_of_an_identity) {
    for (int32_t rows = 1; rows <= IDENTIFYING_TOKENS; rows++) {
        struct world *world = roomy_world(1);
        struct client *first = show(world, NULL, 3);
        while (sequence_report(first->sequence).computed_tokens < TEXT + rows)
            step(world);
        world_release(first);
        const struct client *second = show(world, NULL, 3);
        world_run(world, NULL);
        assert_int_equal(second->cached, rows + 1 < IDENTIFYING_TOKENS ? TEXT : TEXT + rows);
        world_free(world);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_turn_runs_the_tower_only_for_its_new_image),
        cmocka_unit_test(a_reply_keeps_its_token_budget_while_the_tower_runs),
        cmocka_unit_test(recovery_goes_on_from_the_middle_of_an_image),
        cmocka_unit_test(an_image_that_keeps_stopping_the_group_fails_its_own_request),
        cmocka_unit_test(a_prefix_is_not_resumed_where_it_holds_only_part_of_an_identity),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
