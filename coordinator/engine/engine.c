#include "coordinator/engine/engine.h"

#include <inttypes.h>
#include <string.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/log.h"
#include "coordinator/engine/state.h"

/* No heartbeat goes out while the loop waits for grammars. */
enum { GRAMMAR_PATIENCE_MS = SILENCE_MS / 4 };

static void send_step(struct engine *engine, const struct step_plan *plan) {
    engine->step_began_ms = monotonic_ms();
    throughput_begin_step(&engine->throughput, engine->step_began_ms);
    struct step_plan sent = *plan;
    sent.is_profiled = engine->profile_listener.notify != NULL;
    membership_step(engine->group.membership, &sent, engine->step_began_ms);
    group_act(&engine->group);
}

/* Sends as many steps as the scheduler can plan and the group can hold. Each result comes back as
 * ACTION_STEPPED, which has this run again. */
static void on_next_step(evutil_socket_t descriptor, short what, void *context) {
    (void)descriptor, (void)what;
    struct engine *engine = context;
    struct membership *group = engine->group.membership;
    if (engine->tuner.racing && group->phase == GROUP_IDLE)
        send_step(engine, tuner_next_trial(&engine->tuner));
    if (engine->model->grammar_compiler != NULL)
        grammar_compiler_begin_step(engine->model->grammar_compiler, GRAMMAR_PATIENCE_MS);
    if (engine->scheduler == NULL)
        return;
    send_wanted_pixels(engine);
    while (membership_can_step(group)) {
        const struct step_plan *plan = scheduler_plan(engine->scheduler);
        if (!scheduler_is_sending(engine->scheduler))
            membership_note_shared(group);
        send_cache_orders(engine, plan != NULL);
        if (plan == NULL || !membership_can_step(group))
            break;
        send_step(engine, plan);
    }
    draw_wanted_pixels(engine);
}

static struct inheritance inheritance_of(const struct membership *group) {
    int32_t keepers = membership_keepers(group);
    struct inheritance inheritance = {.kept = keepers != 0, .donor = NO_DONOR};
    if (keepers != 0 && keepers != (1 << group->count) - 1)
        inheritance.donor = __builtin_ctz((unsigned)keepers);
    return inheritance;
}

/* Serving begins once the expert race, if there is one, is over. */
static void begin_serving(struct engine *engine) {
    if (engine->tuner.racing)
        return;
    const struct memory_plan *memory = &engine->group.membership->memory;
    struct scheduler_config config = calibrated_config(engine);
    engine->scheduler = scheduler_create(&config);
    adopt_holdings(engine, inheritance_of(engine->group.membership).donor);
    log_line("ready: a context of %d tokens, and cache for %" PRId64
             " with %d snapshots and %d recovery points",
             memory->context, (int64_t)memory->pages * PAGE_TOKENS, memory->snapshots,
             memory->points);
    release_sequences(engine);
    if (engine->listener.ready != NULL)
        engine->listener.ready(engine->listener.context);
}

static struct recovery *last_recovery(struct engine *engine) {
    return &engine->recoveries[(engine->counters.recoveries - 1) % REMEMBERED_RECOVERIES];
}

static void resume_serving(struct engine *engine) {
    const struct membership *group = engine->group.membership;
    struct inheritance inheritance = inheritance_of(group);
    struct scheduler_config config = calibrated_config(engine);
    fit_sequences(engine);
    scheduler_resume(engine->scheduler, &config, inheritance);
    release_sequences(engine);
    struct recovery *recovery = last_recovery(engine);
    recovery->ended_ms = monotonic_ms();
    recovery->ranks = group->count;
    log_line("recovered in %.1f s on %d of %d ranks, with a context of %d tokens and %s",
             1e-3 * (double)(recovery->ended_ms - recovery->began_ms), group->count,
             engine->config.ranks, engine->context,
             inheritance.kept ? "the recovery points" : "an empty cache");
}

static void note_hosts(struct engine *engine) {
    const struct membership *group = engine->group.membership;
    if (group->count < engine->config.ranks)
        return;
    engine->hosts.count = group->count;
    for (int32_t rank = 0; rank < group->count; rank++)
        memcpy(engine->hosts.names[rank], group->members[rank].hello.host, NAME_BYTES);
}

static void take_ready(struct engine *engine) {
    note_hosts(engine);
    engine->context = engine->group.membership->memory.context;
    renew_lasting_cache(engine);
    renew_pixel_feed(engine);
    if (engine->scheduler != NULL) {
        resume_serving(engine);
    } else {
        calibrate(engine);
        if (engine->tuner.racing) /* The race writes over the pages. */
            holdings_free(&engine->lasting.holdings);
        begin_serving(engine);
    }
    step_soon(engine);
}

/* Returns the tokens that the step has prefilled and generated. */
static struct token_counts commit_step(struct engine *engine, const struct step_result *result) {
    uint64_t prefilled = scheduler_counters(engine->scheduler).prefill_tokens;
    uint64_t generated = engine->counters.generated_tokens;
    scheduler_commit(engine->scheduler, result);
    deliver_events(engine);
    return (struct token_counts){
        .prefill = (double)(scheduler_counters(engine->scheduler).prefill_tokens - prefilled),
        .decode = (double)(engine->counters.generated_tokens - generated)};
}

static void take_result(struct engine *engine, const struct step_result *result) {
    struct token_counts tokens = {0};
    if (engine->tuner.racing) {
        tuner_note_trial(&engine->tuner, result->elapsed_us);
        begin_serving(engine);
    } else {
        tokens = commit_step(engine, result);
    }
    int64_t now_ms = monotonic_ms();
    throughput_end_step(&engine->throughput, tokens, now_ms);
    if (engine->group.membership->phase == GROUP_STEPPING) /* The next one was sent ahead. */
        throughput_begin_step(&engine->throughput, now_ms);
    step_soon(engine);
}

/* The expert race is part of the start, so a failure during it is not recovered from. */
static void take_failure(struct engine *engine, struct membership *group) {
    throughput_drop_step(&engine->throughput);
    if (engine->scheduler == NULL) {
        membership_end(group);
        abort_sequences(engine);
        engine->listener.failed(engine->listener.context, &group->cause);
        return;
    }
    engine->counters.recoveries++;
    *last_recovery(engine) = (struct recovery){.cause = group->cause, .began_ms = monotonic_ms()};
    scheduler_interrupt(engine->scheduler, !group->growing);
    deliver_events(engine);
}

static void resize_pool(struct engine *engine, struct membership *group) {
    engine->context = group->memory.context; /* New sequences must fit the new pool. */
    int32_t *moves, count = scheduler_resize_pool(engine->scheduler, group->memory.pages, &moves);
    membership_start(group, moves, count);
}

static void on_action(void *owner, const struct action *action) {
    struct engine *engine = owner;
    struct membership *group = engine->group.membership;
    if (action->kind == ACTION_READY)
        take_ready(engine);
    else if (action->kind == ACTION_STEPPED)
        take_result(engine, &group->agreed);
    else if (action->kind == ACTION_FAILED || action->kind == ACTION_INTERRUPTED)
        take_failure(engine, group);
    else if (action->kind == ACTION_RESIZE)
        resize_pool(engine, group);
    else if (action->kind == ACTION_CACHE)
        take_cache_message(engine, action->rank, &action->message);
    else if (action->kind == ACTION_PROFILE && engine->profile_listener.notify != NULL)
        engine->profile_listener.notify(engine->profile_listener.context, action->rank,
                                        &action->message.profile);
    else if (action->kind == ACTION_UNAVAILABLE)
        hold_sequences(engine);
    else if (action->kind == ACTION_STRUCK && engine->listener.struck != NULL)
        engine->listener.struck(engine->listener.context, action->fault);
}

struct status engine_open(struct event_base *loop, const struct model *model,
                          const struct engine_config *config, struct engine_listener listener,
                          struct engine **opened) {
    struct group_config group;
    TRY(engine_group_config(model, config, &group));
    struct engine *engine = allocate(1, sizeof *engine);
    *engine = (struct engine){model,
                              *config,
                              listener,
                              .group = {.handle = on_action, .owner = engine},
                              .next_step = evtimer_new(loop, on_next_step, engine),
                              .throughput.origin_ms = monotonic_ms(),
                              .context = group.membership.assignment.context};
    INVARIANT(engine->next_step != NULL);
    struct status status = group_open(&engine->group, loop, &group);
    if (failed(status))
        engine_close(engine);
    else
        *opened = engine;
    return status;
}

void engine_inject(struct engine *engine, int32_t rank, struct fault fault) {
    membership_inject(engine->group.membership, rank, fault);
    group_act(&engine->group);
}

void engine_force_layout(struct engine *engine, struct forced_layout layout) {
    scheduler_force_layout(engine->scheduler, layout);
}

void engine_profile(struct engine *engine, struct profile_listener listener) {
    engine->profile_listener = listener;
}

void engine_clear_cache(struct engine *engine) {
    scheduler_clear_cache(engine->scheduler);
    step_soon(engine);
}

void engine_drain(struct engine *engine) {
    engine->draining = true;
    if (state_of(engine) != ENGINE_READY && state_of(engine) != ENGINE_RECOVERING)
        abort_sequences(engine);
}

/* A reply's last step is often followed by one that was sent ahead. A worker that is stopped in
 * the middle of it would, under NVIDIA's MPS, fault every other process on its GPU. A cache that
 * lasts needs the labels of the last replies too, and is worth a longer wait. */
static void await_workers(struct engine *engine) {
    enum { LAST_STEPS_MS = 250, LASTING_CACHE_MS = 10000 };
    const struct membership *group = engine->group.membership;
    if (engine->scheduler == NULL)
        return;
    bool lasts = cache_lasts(engine);
    if (lasts)
        step_soon(engine);
    int64_t end_ms = monotonic_ms() + (lasts ? LASTING_CACHE_MS : LAST_STEPS_MS);
    while (monotonic_ms() < end_ms &&
           (group->phase == GROUP_STEPPING ||
            (lasts && group->phase == GROUP_IDLE && has_orders_under_way(engine))))
        event_base_loop(event_get_base(engine->next_step), EVLOOP_ONCE);
}

void engine_stop(struct engine *engine) {
    engine->stopping = true;
    abort_sequences(engine);
    await_workers(engine);
    membership_end(engine->group.membership);
    group_act(&engine->group);
    scheduler_free(engine->scheduler);
    engine->scheduler = NULL;
}

static void free_engine(struct engine *engine) {
    scheduler_free(engine->scheduler);
    close_pixel_feed(engine);
    group_close(&engine->group);
    holdings_free(&engine->lasting.holdings);
    disk_catalog_free(&engine->lasting.catalog);
    event_free(engine->next_step);
    free(engine);
}

void engine_close(struct engine *engine) {
    engine_stop(engine);
    free_engine(engine);
}

struct orphans engine_crash(struct engine *engine) {
    INVARIANT(LIST_EMPTY(&engine->sequences));
    struct orphans orphans = channel_disown(&engine->group.channel);
    free_engine(engine);
    return orphans;
}

struct engine_report engine_report(const struct engine *engine) {
    struct engine_report report = {.state = engine->draining ? ENGINE_STOPPING : state_of(engine),
                                   .group = engine->group.membership,
                                   .context = engine->context,
                                   .recoveries = engine->recoveries,
                                   .hosts = &engine->hosts,
                                   .lacks_tower = engine->lacks_tower,
                                   .held = count_held_sequences(engine),
                                   .throughput = &engine->throughput,
                                   .counters = engine->counters,
                                   .disk = report_disks(engine)};
    if (engine->scheduler != NULL) {
        report.load = scheduler_load(engine->scheduler);
        report.counters.steps = scheduler_counters(engine->scheduler);
    }
    report.load.queued += engine->early_sequences;
    return report;
}
