/* Seeded schedules of faults against the membership. Simulated workers follow the protocol over
 * slow links, and are killed, restarted, frozen, stuck and corrupted. */
#include "base/testing.h"
#include "coordinator/group/membership.h"

enum {
    SCHEDULES = 10000,
    TICK_MS = 125,
    FAULTY_MS = 15000,
    SETTLED_MS = 120000,
    LINK_MESSAGES = 512,
};

static const struct model_shape SHAPE = {.vocabulary = 64};
static struct segment one_row = {.rows = 1, .output_rows = 1};
static const struct step_plan PLAN = {.segment_count = 1, .token_count = 1, .segments = &one_row};

/* In order, as TCP is. Only what the simulation needs of a message is kept. */
struct link {
    struct letter {
        enum message_kind kind;
        uint64_t epoch, step, digest;
        int32_t rank, ranks, pages, points;
    } letters[LINK_MESSAGES];
    uint32_t sent, taken;
};

struct worker {
    int32_t pid; /* also its peer id; 0 while it is dead */
    uint64_t epoch;
    int32_t rank, ranks, held_rank, held_ranks, pages, points;
    uint64_t knows; /* a count of the steps whose pages it has */
    int64_t heard_ms, wake_ms;
    bool stuck, corrupts;
    struct link up, down;
};

static struct world {
    uint64_t seed, steps;
    int64_t now_ms;
    int32_t ranks, least_ranks, pids;
    bool serving;
    struct membership *group;
    struct worker workers[MAX_RANKS];
} world;

static struct { int32_t recoveries, shrinks, outages, inherited; } seen;

static void post(struct link *link, struct letter letter) {
    if (link->sent - link->taken < LINK_MESSAGES)
        link->letters[link->sent++ % LINK_MESSAGES] = letter;
}

static bool collect(struct link *link, struct letter *letter) {
    if (link->sent == link->taken || random_below(&world.seed, 8) == 0)
        return false;
    *letter = link->letters[link->taken++ % LINK_MESSAGES];
    return true;
}

static struct worker *worker_with(int32_t pid) {
    for (int32_t i = 0; i < world.ranks; i++)
        if (world.workers[i].pid == pid)
            return &world.workers[i];
    return NULL;
}

static void restart(struct worker *worker, int32_t pid) {
    memset(worker, 0, offsetof(struct worker, up));
    worker->up.taken = worker->up.sent;
    worker->down.taken = worker->down.sent;
    worker->pid = pid;
}

static void send_to_worker(const struct action *send) {
    const struct message *message = &send->message;
    struct worker *worker = worker_with(send->peer.bytes[0]);
    if (worker == NULL) {
        membership_unreachable(world.group, send, status_error(STATUS_IO, "closed"));
        return;
    }
    struct letter letter = {.kind = message->kind, .epoch = message->epoch};
    if (message->kind == MESSAGE_ASSIGN) {
        letter.rank = message->assignment.rank;
        letter.ranks = message->assignment.ranks;
    } else if (message->kind == MESSAGE_START) {
        letter.pages = message->start.pages;
        letter.points = message->start.points;
    } else if (message->kind == MESSAGE_PLAN) {
        letter.step = message->plan.step;
    }
    post(&worker->down, letter);
}

/* Whoever is trusted with the cache has every step of it. */
static void check_ready(void) {
    const struct membership *group = world.group;
    int32_t keepers = membership_keepers(group);
    assert_false(world.serving);
    assert_in_range(group->count, world.least_ranks, world.ranks);
    for (int32_t rank = 0; rank < group->count; rank++) {
        struct worker *worker = worker_with(group->members[rank].hello.pid);
        if (worker != NULL && keepers >> rank & 1)
            assert_int_equal(worker->knows, world.steps);
        else if (worker != NULL)
            worker->knows = world.steps;
    }
    world.serving = true;
    seen.shrinks += group->count < world.ranks;
    seen.inherited += keepers != 0;
    membership_note_shared(world.group);
}

/* Only a result that every rank of this epoch gave for this step gets through. */
static void check_step(const struct step_result *result) {
    const struct membership *group = world.group;
    assert_true(world.serving && result->step == group->flights.landed);
    assert_int_equal(result->digest, group->epoch);
    world.steps++;
    for (int32_t rank = 0; rank < group->count; rank++) {
        struct worker *worker = worker_with(group->members[rank].hello.pid);
        if (worker != NULL)
            worker->knows++;
    }
}

static void act(void) {
    struct membership *group = world.group;
    for (const struct action *action; (action = membership_next_action(group)) != NULL;) {
        if (action->kind == ACTION_SEND) {
            send_to_worker(action);
        } else if (action->kind == ACTION_RESIZE) {
            membership_start(group, NULL, 0);
        } else if (action->kind == ACTION_READY) {
            check_ready();
        } else if (action->kind == ACTION_STEPPED) {
            check_step(&group->agreed);
        } else if (action->kind == ACTION_FAILED) {
            fail_msg("the group gave up: %s", group->cause.message);
        } else if (action->kind == ACTION_INTERRUPTED) {
            assert_true(world.serving && failed(group->cause));
            world.serving = false;
            seen.recoveries++;
        } else if (action->kind == ACTION_UNAVAILABLE) {
            assert_false(world.serving);
            seen.outages++;
        }
    }
}

static void obey(struct worker *worker, struct letter letter) {
    if (letter.kind == MESSAGE_REFUSE && worker->epoch == 0) {
        restart(worker, 0);
    } else if (letter.kind == MESSAGE_ASSIGN && worker->epoch == 0) {
        worker->epoch = letter.epoch;
        worker->rank = letter.rank;
        worker->ranks = letter.ranks;
        letter = (struct letter){MESSAGE_OFFER, letter.epoch, .ranks = letter.ranks,
                                 .pages = worker->pages, .points = worker->points};
        post(&worker->up, letter);
    }
    if (worker->epoch == 0 || letter.epoch != worker->epoch)
        return;
    worker->heard_ms = world.now_ms;
    if (letter.kind == MESSAGE_RELEASE) {
        worker->epoch = 0;
        worker->stuck = false;
    } else if (letter.kind == MESSAGE_START) {
        worker->held_rank = worker->rank;
        worker->held_ranks = worker->ranks;
        worker->pages = letter.pages;
        worker->points = letter.points;
        post(&worker->up, (struct letter){.kind = MESSAGE_READY, .epoch = letter.epoch});
    } else if (letter.kind == MESSAGE_PLAN && !worker->stuck) {
        /* One rank alone has nothing gathered to corrupt. */
        uint64_t damage = worker->corrupts && worker->ranks > 1 ? (uint64_t)worker->pid << 32 : 0;
        post(&worker->up, (struct letter){MESSAGE_RESULT, letter.epoch, letter.step,
                                          .digest = letter.epoch + damage});
        worker->corrupts = false;
    }
}

/* The weights fit only on `least_ranks` or more. */
static void report(const struct worker *worker, struct letter letter) {
    struct message message = {.kind = letter.kind, .epoch = letter.epoch};
    if (letter.kind == MESSAGE_FAILURE)
        message.cause = status_error(STATUS_IO, "on fire");
    if (letter.kind == MESSAGE_HELLO)
        message.hello =
            (struct hello){PROTOCOL_VERSION, worker->pid, .memory_id = {(char)worker->pid},
                           .last_rank = letter.rank, .last_ranks = letter.ranks};
    if (letter.kind == MESSAGE_OFFER)
        message.offer = (struct offer){.weight_bytes = 1200 / (uint64_t)letter.ranks,
                                       .page_bytes = 10,
                                       .available_bytes = 1200 / (uint64_t)world.least_ranks + 50,
                                       .held_pages = letter.pages,
                                       .held_points = letter.points};
    int32_t token = 1;
    float logprob = -1;
    if (letter.kind == MESSAGE_RESULT)
        message.result = (struct step_result){letter.step, letter.digest, .count = 1,
                                              .tokens = &token, .logprobs = &logprob};
    static struct peer_id peer = {.length = 1};
    peer.bytes[0] = (uint8_t)worker->pid;
    membership_receive(world.group, &peer, &message, world.now_ms);
    act();
}

static void live(struct worker *worker) {
    struct letter letter;
    if (world.now_ms < worker->wake_ms)
        return;
    if (worker->pid == 0)
        restart(worker, ++world.pids);
    while (worker->pid != 0 && collect(&worker->down, &letter))
        obey(worker, letter);
    if (world.now_ms - worker->heard_ms > SILENCE_MS)
        worker->epoch = 0;
    if (worker->pid != 0 && world.now_ms % HEARTBEAT_MS == 0)
        post(&worker->up,
             (struct letter){worker->epoch ? MESSAGE_HEARTBEAT : MESSAGE_HELLO, worker->epoch,
                             .rank = worker->held_rank, .ranks = worker->held_ranks});
    while (collect(&worker->up, &letter))
        report(worker, letter);
}

static void suffer(struct worker *worker) {
    int32_t kind = random_below(&world.seed, 5);
    if (kind == 0)
        restart(worker, 0);
    if (kind <= 1)
        worker->wake_ms = world.now_ms + random_below(&world.seed, 2 * SILENCE_MS);
    worker->stuck |= kind == 2;
    worker->corrupts |= kind == 3;
    if (kind == 4 && worker->epoch != 0) {
        post(&worker->up, (struct letter){.kind = MESSAGE_FAILURE, .epoch = worker->epoch});
        worker->epoch = 0;
    }
}

static void tick(void) {
    world.now_ms += TICK_MS;
    for (int32_t i = 0; i < world.ranks; i++)
        live(&world.workers[i]);
    membership_tick(world.group, world.now_ms);
    act();
    if (membership_can_step(world.group))
        membership_step(world.group, &PLAN, world.now_ms);
    act();
}

static void simulate(uint64_t seed) {
    memset(&world, 0, offsetof(struct world, workers));
    world.seed = seed;
    world.ranks = 1 + random_below(&world.seed, MAX_RANKS);
    world.least_ranks = 1 + random_below(&world.seed, world.ranks);
    for (int32_t i = 0; i < world.ranks; i++)
        restart(&world.workers[i], 0);
    struct membership_config config = {.shape = &SHAPE,
                                       .compatibility = {.any_device = true},
                                       .assignment = {.ranks = world.ranks,
                                                      .max_rows = 1,
                                                      .slots = 2,
                                                      .context = 4096,
                                                      .remote = true},
                                       .most_points = 2,
                                       .step_deadline_ms = 3000,
                                       .rejoin_wait_ms = 2000L * random_below(&world.seed, 3)};
    world.group = membership_create(&config, 0);
    while (!world.serving)
        tick();
    while (world.now_ms < FAULTY_MS) {
        if (random_below(&world.seed, 20) == 0)
            suffer(&world.workers[random_below(&world.seed, world.ranks)]);
        tick();
    }
    /* Once the faults stop, the group comes back whole and keeps stepping. */
    for (uint64_t goal = UINT64_MAX; world.steps < goal; tick()) {
        assert_true(world.now_ms < SETTLED_MS);
        if (!world.serving || world.group->count < world.ranks || goal == UINT64_MAX)
            goal = world.steps + 8;
    }
    membership_free(world.group);
}

TEST(every_schedule_ends_whole_and_no_wrong_step_gets_through) {
    for (uint64_t seed = 0; seed < SCHEDULES; seed++)
        simulate(seed);
    print_message("%d recoveries, %d with fewer ranks, %d outages\n", seen.recoveries, seen.shrinks,
                  seen.outages);
    assert_true(seen.recoveries > SCHEDULES && seen.inherited > SCHEDULES);
    assert_true(seen.shrinks > SCHEDULES / 20 && seen.outages > SCHEDULES / 20);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_schedule_ends_whole_and_no_wrong_step_gets_through),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
