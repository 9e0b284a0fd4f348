/* A seeded simulation. The model worker keeps tokens in pages, as a real one keeps latents, and its
 * next token is a hash of all that it reads back. A page or slot given out twice, or a row fed
 * twice or skipped, therefore changes a reply. */
#include "coordinator/scheduler/scheduler.h"

#include <math.h>
#include <sys/param.h>

#include "proto/alloc.h"
#include "proto/testing.h"

enum {
    CONTEXT = 4 * PAGE_TOKENS,
    SLOTS = 6,
    PAGES = 16,
    CLIENTS = 60,
    VOCABULARY = 1000,
    ROWS = 512,
    NAN_ODDS = 1500, /* one position in so many has no finite logits */
};

struct worker {
    int32_t cache[PAGES][PAGE_TOKENS];
    struct slot {
        int32_t length, page_count, pages[CONTEXT / PAGE_TOKENS];
    } slots[SLOTS];
    int32_t tokens[ROWS];
    float logprobs[ROWS];
};

struct client {
    struct world *world;
    struct sequence *sequence; /* while it is open */
    struct sequence_spec spec;
    int32_t text[CONTEXT], scored, generated;
    int32_t stop_after; /* tokens, on which it cancels from inside the event */
    int32_t steps_since_token;
};

struct world {
    uint64_t seed;
    struct scheduler_config config;
    struct scheduler *scheduler;
    struct worker worker;
    struct client clients[CLIENTS];
    int32_t submitted, open;
};

/* So that the test can tell that the simulation reaches what it is meant to. */
static struct { int32_t spent, broken, refused, mixed_steps, split_steps, unordered_pages; } seen;

static uint32_t mix(uint32_t hash, int32_t token) {
    return (hash + (uint32_t)token + 1) * 2654435761u >> 3;
}

static int32_t sample(uint32_t hash, uint64_t seed) {
    return (int32_t)((hash + seed) % VOCABULARY);
}

static float score(uint32_t hash, int32_t token) {
    return hash % NAN_ODDS == 1 ? NAN : -(float)(mix(hash, token) % 4096);
}

static int32_t *cached(struct worker *worker, const struct slot *slot, int32_t position) {
    return &worker->cache[slot->pages[position / PAGE_TOKENS]][position % PAGE_TOKENS];
}

static void write_rows(struct worker *worker, const struct segment *segment, const int32_t *tokens,
                       const int32_t *pages) {
    struct slot *slot = &worker->slots[segment->slot];
    if (segment->position == 0)
        *slot = (struct slot){0};
    assert_int_equal(segment->position, slot->length);
    for (int32_t i = 0; i < segment->new_pages; i++) {
        seen.unordered_pages += slot->page_count > 0 && pages[i] < slot->pages[0];
        slot->pages[slot->page_count++] = pages[i];
    }
    assert_int_equal(slot->page_count, howmany(slot->length + segment->rows, PAGE_TOKENS));
    for (int32_t row = 0; row < segment->rows; row++)
        *cached(worker, slot, slot->length++) = tokens[row];
}

static void give_outputs(struct worker *worker, const struct segment *segment,
                         struct step_result *result) {
    const struct slot *slot = &worker->slots[segment->slot];
    uint32_t hash = 0;
    for (int32_t position = 0; position < slot->length && segment->output_rows > 0; position++) {
        hash = mix(hash, *cached(worker, slot, position));
        if (position < slot->length - segment->output_rows)
            continue;
        int32_t token = position + 1 < slot->length ? *cached(worker, slot, position + 1)
                                                    : segment->last_target;
        if (token == TOKEN_SAMPLED)
            token = sample(hash, segment->sampling.seed);
        result->tokens[result->count] = token;
        result->logprobs[result->count++] = score(hash, token);
    }
}

/* Goes through the codec, which checks that the plan adds up. */
static struct step_result run_step(struct worker *worker, const struct step_plan *sent) {
    uint8_t *bytes;
    size_t length;
    struct message message = {.kind = MESSAGE_PLAN, .plan = *sent};
    assert_ok(message_encode(&message, &bytes, &length));
    assert_ok(message_decode(bytes, length, &message));
    free(bytes);

    const struct step_plan *plan = &message.plan;
    struct step_result result = {.tokens = worker->tokens, .logprobs = worker->logprobs};
    for (int32_t i = 0, rows = 0, pages = 0; i < plan->segment_count; i++) {
        write_rows(worker, &plan->segments[i], plan->tokens + rows, plan->pages + pages);
        give_outputs(worker, &plan->segments[i], &result);
        rows += plan->segments[i].rows;
        pages += plan->segments[i].new_pages;
    }
    message_free(&message);
    return result;
}

static void close_client(struct client *client, bool cancel) {
    if (cancel)
        scheduler_cancel(client->world->scheduler, client->sequence);
    client->sequence = NULL;
    client->world->open--;
}

static void on_event(void *owner, const struct sequence_event *event) {
    struct client *client = owner;
    const struct sequence_spec *spec = &client->spec;
    assert_non_null(client->sequence);
    uint32_t hash = 0;
    for (int32_t position = 0; position < event->position; position++)
        hash = mix(hash, client->text[position]);

    switch (event->kind) {
    case SEQUENCE_PROGRESS:
        assert_in_range(event->position, 1, spec->prompt_count - 1);
        break;
    case SEQUENCE_SCORE:
        assert_int_equal(event->position, ++client->scored);
        assert_true(event->logprob == score(hash, client->text[event->position]));
        break;
    case SEQUENCE_TOKEN:
        assert_int_equal(event->position, spec->prompt_count + client->generated++);
        assert_int_equal(event->token, sample(hash, spec->sampling.seed));
        assert_true(event->logprob == score(hash, event->token));
        client->text[event->position] = event->token;
        client->steps_since_token = 0;
        if (client->generated == client->stop_after)
            close_client(client, true);
        break;
    case SEQUENCE_SPENT:
        assert_int_equal(client->generated, spec->max_tokens);
        assert_int_equal(client->scored, spec->score_prompt ? spec->prompt_count - 1 : 0);
        seen.spent++;
        close_client(client, false);
        break;
    case SEQUENCE_BROKEN:
        assert_true(isnan(score(hash, 0)));
        seen.broken++;
        close_client(client, false);
        break;
    }
}

static void submit(struct world *world) {
    uint64_t *seed = &world->seed;
    struct client *client = &world->clients[world->submitted];
    int32_t length = 1 + random_below(seed, CONTEXT >> random_below(seed, 8));
    *client = (struct client){.world = world, .stop_after = 1 + random_below(seed, 60)};
    for (int32_t i = 0; i < length; i++)
        client->text[i] = random_below(seed, VOCABULARY);
    client->spec = (struct sequence_spec){
        .prompt = client->text, .prompt_count = length, .notify = on_event, .owner = client};
    client->spec.max_tokens = random_below(seed, MIN(CONTEXT - length, 30) + 1);
    client->spec.sampling.seed = (uint64_t)random_below(seed, 1000);
    client->spec.score_prompt = random_below(seed, 3) == 0;

    bool has_room = scheduler_load(world->scheduler).queued < world->config.queue_limit;
    client->sequence = scheduler_submit(world->scheduler, &client->spec);
    assert_int_equal(client->sequence != NULL, has_room);
    seen.refused += !has_room;
    world->submitted += has_room;
    world->open += has_room;
}

static void act(struct world *world) {
    if (world->submitted < CLIENTS && random_below(&world->seed, 3) == 0)
        submit(world);
    struct client *client = &world->clients[random_below(&world->seed, CLIENTS)];
    if (client->sequence != NULL && random_below(&world->seed, 4) == 0)
        close_client(client, true);
}

static void check_plan(struct world *world, const struct step_plan *plan) {
    const struct scheduler_config *config = &world->config;
    int32_t generating = 0, furthest = -1;
    for (int32_t i = 0; i < world->submitted; i++) {
        struct client *client = &world->clients[i];
        if (client->sequence != NULL && client->generated > 0) {
            assert_int_equal(client->steps_since_token++, 0);
            generating++;
        }
    }
    assert_true(plan->token_count <= MAX(config->chunk, generating));
    for (int32_t i = generating; i < plan->segment_count; i++)
        furthest = MAX(furthest, plan->segments[i].position + plan->segments[i].rows - 1);
    bool split = config->ranks > 1 && config->split_rows_from != SPLIT_NEVER &&
                 furthest >= config->split_rows_from;
    assert_int_equal(plan->index_split, split ? INDEX_SPLIT_ROWS : INDEX_SPLIT_NONE);
    seen.split_steps += split;
    seen.mixed_steps += generating > 0 && furthest >= 0;
}

/* The whole pool can be reserved again only if no page or reservation has leaked. */
static void check_nothing_is_held(struct world *world) {
    struct scheduler_load load = scheduler_load(world->scheduler);
    assert_true(load.queued == 0 && load.running == 0 && load.pages_used == 0);
    struct sequence_spec whole = {.prompt = world->clients[0].text,
                                  .prompt_count = 1,
                                  .max_tokens = world->config.pages * PAGE_TOKENS};
    assert_non_null(scheduler_submit(world->scheduler, &whole));
    assert_non_null(scheduler_plan(world->scheduler));
}

static void simulate(uint64_t seed) {
    static const int32_t chunks[] = {2, 16, 50, 257, ROWS}, splits[] = {SPLIT_NEVER, 0, 64};
    struct world *world = allocate(1, sizeof *world);
    world->config = (struct scheduler_config){.chunk = chunks[seed % COUNT_OF(chunks)],
                                              .split_rows_from = splits[seed % COUNT_OF(splits)],
                                              .split_pools_from = SPLIT_NEVER,
                                              .row_costs = {128, 16}};
    world->config.slots = 1 + random_below(&seed, SLOTS);
    world->config.pages = PAGES - random_below(&seed, PAGES - CONTEXT / PAGE_TOKENS + 1);
    world->config.queue_limit = 1 + random_below(&seed, 8);
    world->config.ranks = 1 + random_below(&seed, MAX_RANKS);
    world->seed = seed;
    world->scheduler = scheduler_create(&world->config);

    while (world->submitted < CLIENTS || world->open > 0) {
        act(world);
        const struct step_plan *plan = scheduler_plan(world->scheduler);
        assert_int_equal(plan != NULL, world->open > 0);
        if (plan == NULL)
            continue;
        check_plan(world, plan);
        struct step_result result = run_step(&world->worker, plan);
        act(world); /* clients come and go while a step is in flight */
        assert_null(scheduler_plan(world->scheduler));
        scheduler_commit(world->scheduler, &result);
    }
    check_nothing_is_held(world);
    scheduler_free(world->scheduler);
    free(world);
}

TEST(every_client_gets_its_own_reply_and_nothing_leaks) {
    for (uint64_t seed = 0; seed < 150; seed++)
        simulate(seed);
    assert_true(seen.spent > 1000 && seen.broken > 0 && seen.refused > 0);
    assert_true(seen.mixed_steps > 0 && seen.split_steps > 0 && seen.unordered_pages > 0);
}

TEST(a_small_request_does_not_overtake_one_that_waits_for_pages) {
    struct scheduler *scheduler = scheduler_create(&(struct scheduler_config){
        .slots = 3, .pages = 2, .chunk = 16, .queue_limit = 3, .ranks = 1});
    static const int32_t prompt[] = {1}, replies[] = {PAGE_TOKENS, PAGE_TOKENS + 1, 1};
    for (size_t i = 0; i < COUNT_OF(replies); i++)
        scheduler_submit(
            scheduler,
            &(struct sequence_spec){.prompt = prompt, .prompt_count = 1, .max_tokens = replies[i]});
    assert_non_null(scheduler_plan(scheduler));
    assert_int_equal(scheduler_load(scheduler).running, 1);
    scheduler_free(scheduler);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_client_gets_its_own_reply_and_nothing_leaks),
        cmocka_unit_test(a_small_request_does_not_overtake_one_that_waits_for_pages),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
