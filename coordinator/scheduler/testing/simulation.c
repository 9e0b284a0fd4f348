#include "coordinator/scheduler/testing/simulation.h"

#include <math.h>
#include <sys/param.h>

#include "base/alloc.h"
#include "base/testing.h"

struct world *world_create(struct scheduler_config config) {
    struct world *world = allocate(1, sizeof *world);
    config.index_costs = (struct row_costs){128, 16};
    config.step_costs = (struct row_costs){5000, 16};
    config.tower = MODEL_TOWER;
    config.embedding_rows = MODEL_EMBEDDING_ROWS;
    world->config = config;
    world->scheduler = scheduler_create(&config);
    return world;
}

void world_add_disk(struct world *world) {
    world->config.catalog = &world->disk.catalog;
    scheduler_resume(world->scheduler, &world->config, (struct inheritance){.donor = NO_DONOR});
}

/* Freeing the scheduler empties its cache, and aborts unless every page is then free. */
void world_free(struct world *world) {
    struct scheduler_load load = scheduler_load(world->scheduler);
    assert_true(load.queued == 0 && load.preempted == 0 && load.running == 0 &&
                load.pages_used == 0);
    scheduler_free(world->scheduler);
    disk_catalog_free(&world->disk.catalog);
    free(world);
}

static void close_client(struct client *client) {
    client->sequence = NULL;
    client->world->open--;
    memset(client->prompt, 0xFF, (size_t)client->spec.prompt_count * sizeof *client->prompt);
    free(client->prompt);
    struct prompt_images *images = &client->spec.images;
    memset(images->items, 0, (size_t)images->count * sizeof *images->items);
    free(images->items);
    matcher_free(client->matcher);
}

void world_release(struct client *client) {
    scheduler_release(client->world->scheduler, client->sequence);
    close_client(client);
}

static void take_token(struct client *client, const struct sequence_event *event, uint32_t hash) {
    const struct sequence_spec *spec = &client->spec;
    int64_t now_us = client->world->now_us;
    assert_int_equal(event->position, spec->prompt_count + client->generated);
    int32_t expected = model_sample(hash, spec->sampling.seed, spec->bias_count);
    while (client->matcher != NULL && !matcher_advance(client->matcher, expected))
        expected = (expected + 1) % MODEL_VOCABULARY;
    assert_int_equal(event->token, expected);
    client->text[event->position] = event->token;
    if (client->generated++ == 0)
        client->first_token_us = now_us;
    else
        client->longest_gap_us = MAX(client->longest_gap_us, now_us - client->last_token_us);
    client->last_token_us = now_us;
    if (client->generated == client->stop_after)
        world_release(client);
}

static void take_event(const struct sequence_event *event) {
    struct client *client = event->owner;
    const struct sequence_spec *spec = &client->spec;
    assert_non_null(client->sequence);
    client->cached = event->cached;
    uint32_t hash = 0;
    for (int32_t position = 0; position < event->position; position++)
        hash = model_hash(hash, client->text[position]);
    float logprob = model_score(&client->world->worker, hash, event->token);
    if (event->kind == SEQUENCE_SCORE || event->kind == SEQUENCE_TOKEN) {
        assert_true(event->logprob == logprob);
        for (int32_t i = 0; i < spec->alternatives; i++)
            assert_true(event->alternatives[i].token == event->token &&
                        event->alternatives[i].value == (float)i);
    }

    switch (event->kind) {
    case SEQUENCE_PROGRESS:
        assert_in_range(event->position, 1, spec->prompt_count - 1);
        break;
    case SEQUENCE_SCORE:
        assert_int_equal(event->position, ++client->scored);
        assert_int_equal(event->token, client->text[event->position]);
        break;
    case SEQUENCE_TOKEN:
        take_token(client, event, hash);
        break;
    case SEQUENCE_SPENT:
        assert_int_equal(client->generated, spec->max_tokens);
        assert_int_equal(client->scored, spec->score_prompt ? spec->prompt_count - 1 : 0);
        client->spent = true;
        world_release(client);
        break;
    case SEQUENCE_STUCK:
        assert_int_equal(spec->grammar->forbidden_odds, 1);
        client->stuck = true;
        world_release(client);
        break;
    case SEQUENCE_FATAL:
        client->fatal = true;
        world_release(client);
        break;
    case SEQUENCE_BROKEN:
        assert_true(isnan(logprob));
        client->broken = true;
        world_release(client);
        break;
    }
}

static void take_events(struct world *world) {
    for (const struct sequence_event *event;
         (event = scheduler_next_event(world->scheduler)) != NULL;)
        take_event(event);
}

struct client *world_submit(struct world *world, struct sequence_spec spec) {
    INVARIANT(world->submitted < MAX_CLIENTS);
    struct client *client = &world->clients[world->submitted];
    size_t count = (size_t)spec.prompt_count;
    *client = (struct client){
        .world = world, .spec = spec, .prompt = duplicate(spec.prompt, count, sizeof(int32_t))};
    client->spec.images = find_model_images(client->prompt, spec.prompt_count);
    memcpy(client->text, client->prompt, count * sizeof(int32_t));
    client->spec.prompt = client->prompt;
    client->spec.owner = client;
    bool has_room = scheduler_load(world->scheduler).queued < world->config.queue_limit;
    client->sequence = scheduler_submit(world->scheduler, &client->spec);
    assert_int_equal(client->sequence != NULL, has_room);
    if (!has_room) {
        free(client->prompt);
        free(client->spec.images.items);
        return NULL;
    }
    client->matcher = spec.grammar != NULL ? matcher_create(spec.grammar) : NULL;
    world->submitted++;
    world->open++;
    return client;
}

/* Returns whether the scheduler wanted any. Only a part may arrive, which spoils the canvas. */
static bool send_pixels(struct world *world) {
    const struct image *wanted = scheduler_wanted_pixels(world->scheduler);
    if (wanted == NULL || world->in_flight > 0)
        return false;
    bool is_whole = !world->pixels_are_slow || random_below(&world->worker.seed, 3) == 0;
    world->worker.tower.canvas = is_whole ? wanted : NULL;
    scheduler_note_canvas(world->scheduler, world->worker.tower.canvas);
    return true;
}

/* A fetch ends after a few steps, or when there is nothing else to wait for. */
static const struct step_plan *plan_and_order(struct world *world) {
    if (world->config.catalog != NULL && random_below(&world->worker.seed, 4) == 0)
        model_disk_report(&world->disk, world->scheduler);
    send_pixels(world);
    const struct step_plan *plan;
    do {
        plan = scheduler_plan(world->scheduler);
        model_disk_obey(&world->disk, &world->worker, world->scheduler, plan != NULL,
                        world->config.ranks);
    } while (plan == NULL && world->in_flight == 0 &&
             (send_pixels(world) || model_disk_report(&world->disk, world->scheduler)));
    return plan;
}

const struct step_plan *world_plan(struct world *world) {
    const struct step_plan *plan = plan_and_order(world);
    assert_true(plan != NULL || world->in_flight > 0 || world->open == 0); /* no stall */
    if (plan == NULL)
        return NULL;
    assert_true(world->in_flight < STEPS_IN_FLIGHT);
    assert_true(plan->token_count <= step_rows_limit(world->config.chunk, world->config.slots));
    world->results[world->in_flight++] = model_step(&world->worker, plan);
    return plan;
}

void world_commit(struct world *world) {
    if (world->in_flight == 0)
        return;
    world->now_us += (int64_t)world->results[0].elapsed_us;
    scheduler_commit(world->scheduler, &world->results[0]);
    take_events(world);
    step_result_free(&world->results[0]);
    memmove(world->results, world->results + 1, --world->in_flight * sizeof *world->results);
}

void world_recover(struct world *world, struct inheritance inheritance, int32_t pages) {
    struct model_worker *worker = &world->worker;
    bool was_sending = scheduler_is_sending(world->scheduler);
    for (; world->in_flight > 0; world->in_flight--)
        step_result_free(&world->results[world->in_flight - 1]);
    model_disk_flush(&world->disk, worker);
    scheduler_interrupt(world->scheduler, true);
    take_events(world);
    memset(worker->slots, 0, sizeof worker->slots);
    memset(worker->snapshots, 0, sizeof worker->snapshots);
    worker->tower = (struct model_tower){0};
    if (was_sending)
        worker->store = worker->donor;

    int32_t *moves = NULL, count = scheduler_resize_pool(world->scheduler, pages, &moves);
    for (const int32_t *move = moves; move < moves + 2L * count; move += 2)
        memcpy(worker->store.cache[move[1]], worker->store.cache[move[0]],
               sizeof *worker->store.cache);
    free(moves);
    memset(worker->store.cache + pages, 0, (MODEL_PAGES - pages) * sizeof *worker->store.cache);
    worker->donor = worker->store;
    if (!inheritance.kept || inheritance.donor != NO_DONOR)
        memset(&worker->store, 0, sizeof worker->store);
    world->config.pages = pages;
    scheduler_resume(world->scheduler, &world->config, inheritance);
}

void world_run(struct world *world, const struct client *client) {
    while (client != NULL ? client->sequence != NULL : world->open > 0 || world->in_flight > 0) {
        while (world_plan(world) != NULL)
            continue;
        world_commit(world);
    }
}
