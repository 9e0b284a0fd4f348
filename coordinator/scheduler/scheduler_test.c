/* Thousands of random requests against a tight pool, and a group that keeps failing. */
#include <sys/param.h>

#include "base/testing.h"
#include "coordinator/scheduler/testing/simulation.h"

/* So that the test can tell that the simulation reaches what it is meant to. */
static struct {
    int32_t spent, broken, stuck, refused, cache_ops[CACHE_SHARE_POINT + 1];
    struct scheduler_counters counters;
} seen;

static bool with_grammars;

static bool with_disks;

static bool with_images;

/* Half of the prompts go on from, or branch off, an earlier client's text. */
static void submit(struct world *world, uint64_t *seed) {
    static const struct token_value biases[3];
    static struct grammar grammars[] = {{1, 32}, {2, 32}, {10, 32}, {100, 32}, {300, 32}};
    int32_t text[MODEL_CONTEXT], length = 0;
    if (world->submitted > 0 && random_below(seed, 2) == 0) {
        const struct client *earlier =
            &world->clients[world->submitted - 1 - random_below(seed, MIN(world->submitted, 8))];
        length = earlier->spec.prompt_count + earlier->generated;
        length -= random_below(seed, 2) * random_below(seed, length);
        memcpy(text, earlier->text, (size_t)length * sizeof *text);
    }
    int32_t more = (length == 0) + random_below(seed, MODEL_CONTEXT >> random_below(seed, 11));
    if (random_below(seed, 3) == 0) /* so that the reply soon needs a page */
        more = PAGE_TOKENS - length % PAGE_TOKENS - random_below(seed, 8);
    for (; more > 0 && length < MODEL_CONTEXT; more--) {
        if (with_images && random_below(seed, 40) == 0) {
            const struct image *image = &MODEL_IMAGE[random_below(seed, MODEL_IMAGES)];
            if (length + image_tokens(image) < MODEL_CONTEXT)
                length += put_model_image(image, text + length);
        }
        text[length++] = random_below(seed, MODEL_VOCABULARY);
    }
    struct sequence_spec spec = {.prompt = text, .prompt_count = length, .biases = biases};
    int32_t most = 20 << random_below(seed, 7);
    spec.max_tokens = random_below(seed, MIN(MODEL_CONTEXT - length, most) + 1);
    spec.sampling.seed = (uint64_t)random_below(seed, 2);
    spec.score_prompt = random_below(seed, 6) == 0;
    spec.bias_count = random_below(seed, COUNT_OF(biases));
    spec.alternatives = random_below(seed, 3);
    spec.marks[0] = random_below(seed, length + 2);
    if (with_grammars && random_below(seed, 3) > 0)
        spec.grammar = &grammars[random_below(seed, COUNT_OF(grammars))];
    struct client *client = world_submit(world, spec);
    if (client != NULL)
        client->stop_after = 1 + random_below(seed, 2 * spec.max_tokens + 1);
    seen.refused += client == NULL;
}

static int32_t tight_pool(uint64_t *seed) {
    return MODEL_CONTEXT / PAGE_TOKENS + random_below(seed, 6);
}

static void act(struct world *world, uint64_t *seed) {
    if (world->submitted < MAX_CLIENTS && random_below(seed, 6) == 0)
        submit(world, seed);
    struct client *client = &world->clients[random_below(seed, MAX_CLIENTS)];
    if (client->sequence != NULL && random_below(seed, 12) == 0)
        world_release(client);
    if (random_below(seed, 400) == 0) {
        struct inheritance inheritance = {.kept = random_below(seed, 8) > 0};
        inheritance.donor = random_below(seed, 2) == 0 ? 0 : NO_DONOR;
        world_recover(world, inheritance, tight_pool(seed));
    }
}

static struct world *random_world(uint64_t *seed) {
    static const int32_t chunks[] = {7, 16, 50, 257, MODEL_ROWS}, splits[] = {SPLIT_NEVER, 0, 64};
    struct scheduler_config config = {.chunk = chunks[*seed % COUNT_OF(chunks)],
                                      .budget_us = 250000};
    config.split_rows_from = splits[random_below(seed, COUNT_OF(splits))];
    config.split_pools_from = splits[random_below(seed, COUNT_OF(splits))];
    config.slots = 1 + random_below(seed, MODEL_SLOTS);
    config.pages = tight_pool(seed);
    config.points = random_below(seed, MODEL_POINTS + 1);
    config.recovery_interval = 32 << random_below(seed, 4);
    config.snapshots = random_below(seed, 12);
    config.queue_limit = 1 + random_below(seed, 8);
    config.ranks = 1 + random_below(seed, MAX_RANKS);
    config.drafts = random_below(seed, MAX_DRAFTS + 1);
    config.has_mtp = random_below(seed, 4) > 0;
    struct world *world = world_create(config);
    if (with_disks && config.points > 0)
        world_add_disk(world);
    world->worker.nan_odds = 5000;
    world->pixels_are_slow = true;
    return world;
}

/* Of the oldest open client, which must never stand still for long: so none starves. */
static int64_t oldest_progress(const struct world *world) {
    for (int32_t i = 0; i < world->submitted; i++) {
        if (world->clients[i].sequence == NULL)
            continue;
        struct sequence_report report = sequence_report(world->clients[i].sequence);
        return (int64_t)i * 4 * MODEL_CONTEXT + report.computed_tokens + report.generated_tokens;
    }
    return -1;
}

static void tally(const struct world *world) {
    struct scheduler_counters counters = scheduler_counters(world->scheduler);
    for (int32_t i = 0; i < world->submitted; i++) {
        seen.spent += world->clients[i].spent;
        seen.stuck += world->clients[i].stuck;
        seen.broken += world->clients[i].broken;
    }
    for (int32_t split = 0; split < INDEX_SPLITS; split++)
        seen.counters.index_steps[split] += counters.index_steps[split];
    seen.counters.steps_ahead += counters.steps_ahead;
    seen.counters.drafts_kept += counters.drafts_kept;
    seen.counters.cached_tokens += counters.cached_tokens;
    seen.counters.forbidden_tokens += counters.forbidden_tokens;
    seen.counters.fetched_tokens += counters.fetched_tokens;
    seen.counters.tower_steps += counters.tower_steps;
    seen.counters.tower_images += counters.tower_images;
    seen.counters.preemptions += counters.preemptions;
}

static void simulate(uint64_t seed) {
    struct world *world = random_world(&seed);
    int64_t progress = -1;
    int32_t idle_steps = 0;
    while (world->submitted < MAX_CLIENTS || world->open > 0 || world->in_flight > 0) {
        act(world, &seed);
        const struct step_plan *plan = world_plan(world);
        for (int32_t i = 0; plan != NULL && i < plan->cache_op_count; i++)
            seen.cache_ops[plan->cache_ops[i].kind]++;
        act(world, &seed); /* clients come and go while a step is in flight */
        if (plan != NULL && random_below(&seed, 4) > 0)
            continue;
        world_commit(world);
        int64_t now = oldest_progress(world);
        idle_steps = now == progress && now >= 0 ? idle_steps + 1 : 0;
        progress = now;
        assert_true(idle_steps <= MODEL_CONTEXT);
    }
    tally(world);
    world_free(world);
}

TEST(every_client_gets_its_own_reply_and_nothing_leaks_or_starves) {
    for (uint64_t seed = 0; seed < 300; seed++)
        simulate(seed);
    const struct scheduler_counters *counters = &seen.counters;
    print_message("%d replies ran to their end, with %d preemptions\n", seen.spent,
                  (int)counters->preemptions);
    assert_true(seen.spent > 2000 && seen.broken > 0 && seen.refused > 0);
    for (size_t kind = 0; kind <= CACHE_SEND_POINT; kind++)
        assert_true(seen.cache_ops[kind] > 500);
    assert_true(counters->preemptions > 50 && counters->steps_ahead > 1000);
    assert_true(counters->drafts_kept > 1000 && counters->cached_tokens > 100000);
    assert_true(counters->index_steps[INDEX_SPLIT_ROWS] &&
                counters->index_steps[INDEX_SPLIT_POOLS]);
}

TEST(a_reply_under_a_grammar_is_the_same_whenever_its_masks_come) {
    memset(&seen, 0, sizeof seen);
    with_grammars = true;
    for (uint64_t seed = 1000; seed < 1100; seed++)
        simulate(seed);
    const struct scheduler_counters *counters = &seen.counters;
    assert_true(counters->forbidden_tokens > 1000 && seen.stuck > 100 && seen.spent > 500);
    assert_true(counters->preemptions > 5 && counters->steps_ahead > 1000);
    assert_true(counters->drafts_kept > 1000 && seen.cache_ops[CACHE_SCATTER] > 100);
}

TEST(a_disk_changes_no_reply_however_late_it_writes_or_early_it_reads) {
    memset(&seen, 0, sizeof seen);
    with_grammars = false;
    with_disks = true;
    for (uint64_t seed = 2000; seed < 2100; seed++)
        simulate(seed);
    print_message("%d tokens were fetched\n", (int)seen.counters.fetched_tokens);
    assert_true(seen.counters.fetched_tokens > 50000 && seen.cache_ops[CACHE_SHARE_POINT] > 200);
    assert_true(seen.counters.preemptions > 5 && seen.counters.steps_ahead > 1000);
}

TEST(every_image_row_gets_its_own_embedding_from_a_tight_buffer) {
    memset(&seen, 0, sizeof seen);
    with_disks = with_images = true;
    for (uint64_t seed = 3000; seed < 3060; seed++)
        simulate(seed);
    const struct scheduler_counters *counters = &seen.counters;
    print_message("%d images took %d steps, with %d preemptions\n", (int)counters->tower_images,
                  (int)counters->tower_steps, (int)counters->preemptions);
    assert_true(counters->tower_images > 1000 && counters->tower_steps > counters->tower_images);
    assert_true(counters->preemptions > 0 && counters->fetched_tokens > 1000 && seen.spent > 300);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_client_gets_its_own_reply_and_nothing_leaks_or_starves),
        cmocka_unit_test(a_reply_under_a_grammar_is_the_same_whenever_its_masks_come),
        cmocka_unit_test(a_disk_changes_no_reply_however_late_it_writes_or_early_it_reads),
        cmocka_unit_test(every_image_row_gets_its_own_embedding_from_a_tight_buffer),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
