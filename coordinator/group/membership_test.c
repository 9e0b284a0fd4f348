/* Drives the membership with a made-up clock. Worker w has peer id w + 1 and pid 100 + w. */
#include "coordinator/group/membership.h"

#include <math.h>

#include "base/testing.h"
#include "coordinator/tuning/cost_model.h"

enum { RANKS = 3, WORKERS = 4, EVERYONE = 7, DEADLINE_MS = 10000, TICK_MS = 50 };

static const struct model_shape SHAPE = {.hidden = 256,
                                         .vocabulary = 1024,
                                         .layers = 2,
                                         .kda_heads = 4,
                                         .dsa_heads = 4,
                                         .q_rank = 128,
                                         .index_topk = 64,
                                         .dense_width = 512,
                                         .attention = {ATTENTION_KDA, ATTENTION_DSA}};

static struct segment one_row = {.rows = 1, .output_rows = 1};
static const struct step_plan PLAN = {.segment_count = 1, .token_count = 1, .segments = &one_row};

static struct membership *group;
static struct bench {
    int64_t now_ms;
    struct message last[WORKERS]; /* heartbeats apart */
    int32_t heartbeats[WORKERS];
    int32_t silence_ms[WORKERS]; /* that the last heartbeat allowed */
    bool unreachable[WORKERS];
    int32_t readies, steps, failures;
} bench;

static void take_heartbeat(int32_t worker, const struct message *heartbeat) {
    bench.heartbeats[worker]++;
    bench.silence_ms[worker] = heartbeat->silence_ms;
}

static void send_to_worker(const struct action *send) {
    int32_t worker = send->peer.bytes[0] - 1;
    if (bench.unreachable[worker])
        membership_unreachable(group, send, status_error(STATUS_IO, "closed"));
    else if (send->message.kind == MESSAGE_HEARTBEAT)
        take_heartbeat(worker, &send->message);
    else
        bench.last[worker] = send->message;
}

static void act(void) {
    for (const struct action *action; (action = membership_next_action(group)) != NULL;) {
        if (action->kind == ACTION_SEND)
            send_to_worker(action);
        bench.readies += action->kind == ACTION_READY;
        bench.steps += action->kind == ACTION_STEPPED;
        bench.failures += action->kind == ACTION_FAILED || action->kind == ACTION_INTERRUPTED;
    }
}

static void send_step(void) {
    membership_step(group, &PLAN, bench.now_ms);
    act();
}

static void exit_worker(int32_t worker) {
    membership_exited(group, 100 + worker, "exited with code 1");
    act();
}

static void create(bool remote) {
    bench = (struct bench){0};
    struct membership_config config = {.shape = &SHAPE,
                                       .compatibility = {.any_device = true},
                                       .assignment = {.ranks = RANKS,
                                                      .max_rows = 16,
                                                      .slots = 2,
                                                      .context = 512,
                                                      .tokens = 1000,
                                                      .remote = remote},
                                       .step_deadline_ms = DEADLINE_MS,
                                       .rejoin_wait_ms = STALL_MS};
    group = membership_create(&config, 0);
}

static int destroy(void **state) {
    (void)state;
    membership_free(group);
    return 0;
}

static void say(int32_t worker, struct message message) {
    if (message.epoch == 0 && message.kind != MESSAGE_HELLO)
        message.epoch = group->epoch;
    membership_receive(group, &(struct peer_id){1, {(uint8_t)(worker + 1)}}, &message,
                       bench.now_ms);
    act();
}

static void say_hello(int32_t worker) {
    say(worker, (struct message){.kind = MESSAGE_HELLO,
                                 .hello = {PROTOCOL_VERSION, 100 + worker, DEVICE_CUDA, .host = "h",
                                           .memory_id = {(char)('a' + worker / 2)}}});
}

static void say_result(int32_t worker, uint64_t digest, int32_t token, float logprob) {
    say(worker, (struct message){.kind = MESSAGE_RESULT,
                                 .result = {group->flights.answered[worker] + 1, digest, .count = 1,
                                            .tokens = &token, .logprobs = &logprob}});
}

/* Bit w of `alive` makes worker w send heartbeats meanwhile. */
static void pass_time(int64_t duration_ms, uint32_t alive) {
    for (int64_t end_ms = bench.now_ms + duration_ms; bench.now_ms < end_ms;) {
        bench.now_ms += TICK_MS;
        for (int32_t worker = 0; worker < WORKERS; worker++)
            if (alive >> worker & 1)
                say(worker, (struct message){.kind = MESSAGE_HEARTBEAT});
        membership_tick(group, bench.now_ms);
        act();
    }
}

/* The plan takes 8 bytes a rank. Workers 0 and 1 share a memory. */
static void begin_loading_with(uint64_t unused_bytes) {
    create(true);
    for (int32_t worker = RANKS - 1; worker >= 0; worker--)
        say_hello(worker);
    for (int32_t worker = 0; worker < RANKS; worker++) {
        say_hello(worker);
        assert_int_equal(bench.last[worker].kind, MESSAGE_ASSIGN);
        assert_int_equal(bench.last[worker].assignment.rank, worker);
        assert_true(bench.last[worker].assignment.shares_device);
        assert_int_equal(bench.last[worker].assignment.checks_kernels, worker != 1);
        say(worker, (struct message){.kind = MESSAGE_OFFER,
                                     .offer = {1, 1, 1, 1, 1000, .address = {1, {(uint8_t)worker}},
                                               .unused_bytes = unused_bytes}});
    }
}

static void begin_loading(void) {
    begin_loading_with(0);
}

static void begin_step(void) {
    begin_loading();
    for (int32_t worker = 0; worker < RANKS; worker++) {
        const struct start *start = &bench.last[worker].start;
        assert_true(start->pages == 4 && start->addresses[2].bytes[0] == 2 && bench.readies == 0);
        say(worker, (struct message){.kind = MESSAGE_READY});
    }
    assert_int_equal(bench.readies, 1);
    send_step();
}

static void assert_failure(const char *text) {
    assert_int_equal(bench.failures, 1);
    assert_fails_with(group->cause, text);
}

TEST(a_step_ends_when_every_rank_agrees) {
    begin_step();
    for (int32_t worker = 0; worker < RANKS; worker++) {
        assert_true(bench.last[worker].plan.step == 1 && bench.steps == 0);
        say_result(worker, 5, 6, -1);
    }
    send_step();
    assert_int_equal(bench.last[0].plan.step, 2);
    for (int32_t worker = 0; worker < RANKS; worker++)
        say_result(worker, 5, worker, worker ? NAN : -NAN);
    assert_true(bench.steps == 2 && bench.failures == 0);
}

TEST(a_rank_may_be_a_step_ahead_of_the_others) {
    begin_step();
    send_step();
    assert_false(membership_can_step(group));
    say_result(0, 5, 6, -1);
    say_result(0, 7, 8, -1);
    say_result(1, 5, 6, -1);
    say_result(2, 5, 6, -1);
    assert_true(bench.steps == 1 && membership_can_step(group));
    say_result(1, 7, 8, -1);
    say_result(2, 7, 8, -1);
    assert_true(bench.steps == 2 && bench.failures == 0);
    say_result(2, 7, 8, -1);
    assert_failure("sent RESULT out of turn");
}

TEST(the_odd_rank_out_is_blamed) {
    begin_step();
    for (int32_t worker = 0; worker < RANKS; worker++)
        say_result(worker, 5, 6, worker == 0 ? 0.0f : -0.0f);
    assert_failure("rank 0 (h, pid 100) disagrees with rank 1");
    assert_true(bench.steps == 0 && bench.last[2].kind == MESSAGE_RELEASE);
}

TEST(only_a_disagreement_after_rdma_gathers_ends_their_use) {
    for (int32_t gathers = 0; gathers <= 1; gathers++) {
        if (gathers > 0)
            membership_free(group);
        begin_step();
        for (int32_t worker = 0; worker < RANKS; worker++)
            say(worker,
                (struct message){.kind = MESSAGE_RESULT,
                                 .result = {1, worker == 0, .count = 1, .tokens = &(int32_t){6},
                                            .logprobs = &(float){-1}, .oneshot_gathers = gathers}});
        assert_failure("rank 0 (h, pid 100) disagrees with rank 1");
        assert_int_equal(group->config.assignment.small_gathers,
                         gathers > 0 ? SMALL_GATHERS_NCCL : SMALL_GATHERS_AUTO);
    }
}

TEST(another_epochs_messages_are_dropped) {
    begin_step();
    for (int32_t tick = 0; tick <= SILENCE_MS / TICK_MS; tick++) {
        assert_int_equal(bench.failures, 0);
        say(1, (struct message){.kind = MESSAGE_READY, .epoch = 9});
        pass_time(TICK_MS, 5);
    }
    assert_failure("rank 1 (h, pid 101) has been silent");
    assert_in_range(bench.heartbeats[0], SILENCE_MS / HEARTBEAT_MS, SILENCE_MS / HEARTBEAT_MS + 1);
}

TEST(the_coordinators_own_pause_is_forgiven) {
    begin_step();
    bench.now_ms += 100 * DEADLINE_MS;
    pass_time(SILENCE_MS / 2, 0);
    assert_int_equal(bench.failures, 0);
}

TEST(a_rank_that_is_alive_but_stuck_meets_the_deadline) {
    begin_step();
    say_result(0, 5, 6, -1);
    say_result(1, 5, 6, -1);
    pass_time(DEADLINE_MS, EVERYONE);
    assert_int_equal(bench.failures, 0);
    pass_time(1000, EVERYONE);
    assert_failure("rank 2 (h, pid 102) did not finish step 1");
    assert_null(strstr(group->cause.message, "rank 1"));
}

TEST(ranks_that_wait_for_a_stuck_one_are_not_blamed) {
    begin_step();
    for (int32_t waited_ms = 0; bench.failures == 0 && waited_ms < 2 * DEADLINE_MS;
         waited_ms += TICK_MS) {
        for (int32_t worker = 0; worker < RANKS; worker++)
            say(worker, (struct message){MESSAGE_HEARTBEAT, .gathers = worker == 1 ? 6 : 7});
        pass_time(TICK_MS, 0);
    }
    assert_failure("rank 1 (h, pid 101) did not finish step 1");
    assert_null(strstr(group->cause.message, "rank 0"));
}

TEST(the_allowance_grows_with_the_work) {
    create(true);
    struct segment segment = {.rows = 2048};
    struct step_plan plan = {.segment_count = 1, .segments = &segment};
    int64_t early_ms = step_allowance_ms(&SHAPE, DEVICE_CPU, &plan);
    assert_true(early_ms > 50 * step_allowance_ms(&SHAPE, DEVICE_CPU, &PLAN));
    assert_true(early_ms > 50 * step_allowance_ms(&SHAPE, DEVICE_CUDA, &plan));
    struct step_plan sends = {.cache_op_count = 1,
                              .cache_ops = &(struct cache_op){CACHE_SEND_PAGE, 0, 0}};
    assert_true(step_allowance_ms(&SHAPE, DEVICE_CUDA, &sends) > 0);
    segment.position = 1 << 20;
    assert_true(step_allowance_ms(&SHAPE, DEVICE_CPU, &plan) > 50 * early_ms);
}

TEST(a_dead_rank_is_blamed_and_not_its_witness) {
    begin_step();
    say(0, (struct message){.kind = MESSAGE_FAILURE, .cause = {STATUS_IO, "the gather broke"}});
    bench.unreachable[2] = true;
    pass_time(BLAME_MS, 3);
    assert_failure("rank 2 (h, pid 102) is unreachable");
}

TEST(a_ranks_own_account_outranks_its_exit) {
    begin_step();
    say(1, (struct message){.kind = MESSAGE_FAILURE, .cause = {STATUS_IO, "a bad disk"}});
    exit_worker(1);
    pass_time(2 * BLAME_MS, 5);
    assert_failure("rank 1 (h, pid 101) failed: a bad disk");
}

TEST(loading_may_take_long_but_may_not_stall) {
    begin_loading();
    for (uint64_t done = 1; done < 4; done++) {
        say(0, (struct message){.kind = MESSAGE_PROGRESS, .progress = {done, 9, ""}});
        pass_time(STALL_MS, EVERYONE);
    }
    assert_int_equal(bench.failures, 0);
    pass_time(TICK_MS, EVERYONE);
    assert_failure("stalled while loading");
}

TEST(a_host_that_must_reclaim_memory_may_stand_still_during_the_load_alone) {
    begin_loading_with(15);
    assert_int_equal(bench.silence_ms[2], RECLAIM_SILENCE_MS);
    pass_time(RECLAIM_SILENCE_MS - SILENCE_MS, 4);
    say(0, (struct message){.kind = MESSAGE_READY});
    pass_time(SILENCE_MS + TICK_MS, 6);
    say(1, (struct message){.kind = MESSAGE_READY});
    say(2, (struct message){.kind = MESSAGE_READY});
    pass_time(SILENCE_MS, 6);
    assert_true(bench.readies == 1 && bench.failures == 0);
    assert_int_equal(bench.silence_ms[2], SILENCE_MS);
    pass_time(TICK_MS, 6);
    assert_failure("rank 0 (h, pid 100) has been silent for 4 s");
}

TEST(a_stall_has_an_end) {
    begin_loading_with(15);
    pass_time(RECLAIM_SILENCE_MS + TICK_MS, 6);
    assert_failure("rank 0 (h, pid 100) has been silent for 120 s");
}

TEST(a_load_into_free_memory_keeps_the_short_silence) {
    begin_loading_with(16);
    pass_time(SILENCE_MS + TICK_MS, 6);
    assert_failure("rank 0 (h, pid 100) has been silent for 4 s");
}

TEST(each_kernel_case_is_progress_and_one_that_hangs_is_named) {
    begin_loading();
    say(2, (struct message){MESSAGE_PROGRESS, .progress = {.kernel_case = "first"}});
    pass_time(STALL_MS, EVERYONE);
    say(2, (struct message){MESSAGE_PROGRESS, .progress = {.kernel_case = "second"}});
    pass_time(STALL_MS, EVERYONE);
    assert_int_equal(bench.failures, 0);
    pass_time(TICK_MS, EVERYONE);
    assert_failure("rank 2 (h, pid 102) stalled during the kernel case second");
}

TEST(a_worker_with_wrong_kernels_does_not_keep_the_others_from_recovering) {
    struct message hello = {MESSAGE_HELLO,
                            .hello = {PROTOCOL_VERSION, 103, DEVICE_CUDA, .host = "h",
                                      .kernel_refusal = {STATUS_INVALID, "a case disagreed"}}};
    begin_step();
    exit_worker(2);
    say_hello(0);
    say_hello(1);
    say(3, hello);
    assert_int_equal(bench.last[3].kind, MESSAGE_REFUSE);
    assert_fails_with(bench.last[3].cause, "a case disagreed");
    assert_true(group->phase == GROUP_GATHERING && group->count == 2);
    group->config.check_kernels = CHECK_KERNELS_OFF;
    say(3, hello);
    assert_int_equal(bench.last[3].kind, MESSAGE_ASSIGN);
}

TEST(a_seat_that_was_left_goes_to_the_next_worker) {
    create(true);
    say_hello(3);
    pass_time(2 * STALL_MS, 0);
    assert_int_equal(group->count, 0);

    bench.unreachable[1] = true;
    for (int32_t worker = 0; worker < RANKS; worker++)
        say_hello(worker);
    assert_int_equal(bench.last[0].kind, MESSAGE_RELEASE);
    say_hello(0);
    say_hello(2);
    say_hello(3);
    assert_true(bench.last[3].kind == MESSAGE_ASSIGN && bench.last[3].epoch == 2);
    assert_int_equal(bench.failures, 0);
}

TEST(newcomers_do_not_form_a_group_without_a_survivor) {
    begin_step();
    exit_worker(0);
    say_hello(2);
    pass_time(STALL_MS, 0);
    say_hello(2);
    pass_time(TICK_MS, 0);
    assert_true(bench.last[2].kind == MESSAGE_ASSIGN && bench.last[2].assignment.ranks == 1);
    say(2, (struct message){MESSAGE_OFFER, .offer.available_bytes = 1});
    say(2, (struct message){.kind = MESSAGE_READY});
    say_hello(0);
    say_hello(3);
    assert_int_equal(group->phase, GROUP_GATHERING);
    say_hello(2);
    assert_int_equal(bench.last[2].assignment.ranks, RANKS);
}

TEST(a_full_group_takes_a_newcomer_only_in_place_of_a_dead_rank) {
    begin_step();
    say_hello(3);
    assert_true(bench.last[3].kind == MESSAGE_REFUSE && bench.failures == 0);

    bench.last[3] = (struct message){0};
    bench.unreachable[1] = true;
    say_hello(3);
    assert_failure("rank 1 (h, pid 101) is unreachable");
    assert_int_not_equal(bench.last[3].kind, MESSAGE_REFUSE);
    assert_true(group->count == 1 && group->members[0].hello.pid == 103);
}

TEST(a_step_goes_no_further_than_an_unreachable_rank) {
    begin_step();
    bench.unreachable[0] = true;
    membership_step(group, &PLAN, bench.now_ms);
    send_to_worker(membership_next_action(group));
    for (const struct action *action; (action = membership_next_action(group)) != NULL;)
        assert_true(action->kind != ACTION_SEND || action->message.kind == MESSAGE_RELEASE);
    assert_fails_with(group->cause, "rank 0 (h, pid 100) is unreachable");
}

TEST(local_workers_must_start) {
    create(false);
    say_hello(0);
    exit_worker(1);
    assert_failure("a worker (pid 101) exited with code 1");
    membership_free(group);

    create(false);
    pass_time(STALL_MS + TICK_MS, 0);
    assert_failure("only 0 of 3 workers started");
}

TEST(a_new_coordinator_releases_the_workers_of_the_last) {
    create(true);
    say(0, (struct message){.kind = MESSAGE_HEARTBEAT, .epoch = 7});
    assert_int_equal(bench.last[0].kind, MESSAGE_RELEASE);
    assert_int_equal(bench.last[0].epoch, 7);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(a_step_ends_when_every_rank_agrees, destroy),
        cmocka_unit_test_teardown(a_rank_may_be_a_step_ahead_of_the_others, destroy),
        cmocka_unit_test_teardown(the_odd_rank_out_is_blamed, destroy),
        cmocka_unit_test_teardown(only_a_disagreement_after_rdma_gathers_ends_their_use, destroy),
        cmocka_unit_test_teardown(another_epochs_messages_are_dropped, destroy),
        cmocka_unit_test_teardown(the_coordinators_own_pause_is_forgiven, destroy),
        cmocka_unit_test_teardown(a_rank_that_is_alive_but_stuck_meets_the_deadline, destroy),
        cmocka_unit_test_teardown(ranks_that_wait_for_a_stuck_one_are_not_blamed, destroy),
        cmocka_unit_test_teardown(the_allowance_grows_with_the_work, destroy),
        cmocka_unit_test_teardown(a_dead_rank_is_blamed_and_not_its_witness, destroy),
        cmocka_unit_test_teardown(a_ranks_own_account_outranks_its_exit, destroy),
        cmocka_unit_test_teardown(loading_may_take_long_but_may_not_stall, destroy),
        cmocka_unit_test_teardown(
            a_host_that_must_reclaim_memory_may_stand_still_during_the_load_alone, destroy),
        cmocka_unit_test_teardown(a_stall_has_an_end, destroy),
        cmocka_unit_test_teardown(a_load_into_free_memory_keeps_the_short_silence, destroy),
        cmocka_unit_test_teardown(each_kernel_case_is_progress_and_one_that_hangs_is_named,
                                  destroy),
        cmocka_unit_test_teardown(
            a_worker_with_wrong_kernels_does_not_keep_the_others_from_recovering, destroy),
        cmocka_unit_test_teardown(a_seat_that_was_left_goes_to_the_next_worker, destroy),
        cmocka_unit_test_teardown(newcomers_do_not_form_a_group_without_a_survivor, destroy),
        cmocka_unit_test_teardown(a_full_group_takes_a_newcomer_only_in_place_of_a_dead_rank,
                                  destroy),
        cmocka_unit_test_teardown(a_step_goes_no_further_than_an_unreachable_rank, destroy),
        cmocka_unit_test_teardown(local_workers_must_start, destroy),
        cmocka_unit_test_teardown(a_new_coordinator_releases_the_workers_of_the_last, destroy),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
