#include "coordinator/engine/engine.h"

#include <inttypes.h>
#include <sys/param.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/log.h"
#include "coordinator/engine/state.h"

enum {
    LEAST_AUTOMATIC_SNAPSHOTS = 16,
    SNAPSHOTS_A_SLOT = 4,
    POINTS_A_SLOT = MAX_POINTS / MAX_SLOTS
};

const char *const DEVICE_CHOICES[] = {"auto", "cpu", "cuda", NULL};

static void on_next_step(evutil_socket_t descriptor, short what, void *context) {
    (void)descriptor, (void)what;
    struct engine *engine = context;
    struct membership *group = group_membership(engine->group);
    if (engine->tuning.racing && group->phase == GROUP_IDLE) {
        group_step(engine->group, tuning_next_heat(&engine->tuning));
        return;
    }
    while (engine->scheduler != NULL && membership_can_step(group)) {
        const struct step_plan *plan = scheduler_plan(engine->scheduler);
        if (!scheduler_is_sending(engine->scheduler))
            membership_note_shared(group);
        if (plan == NULL)
            break;
        engine->step_began_ms = monotonic_ms();
        group_step(engine->group, plan);
    }
}

static void begin_serving(struct engine *engine) {
    const struct memory_plan *memory = &group_membership(engine->group)->memory;
    struct scheduler_config config = tuned_scheduler(&engine->tuning);
    engine->scheduler = scheduler_create(&config);
    log_line("ready: a context of %d tokens, and cache for %" PRId64
             " with %d snapshots and %d recovery points",
             memory->context, (int64_t)memory->pages * PAGE_TOKENS, memory->snapshots,
             memory->points);
    if (engine->listener.ready != NULL)
        engine->listener.ready(engine->listener.context);
}

static struct recovery *last_recovery(struct engine *engine) {
    return &engine->recoveries[(engine->counters.recoveries - 1) % REMEMBERED_RECOVERIES];
}

static void resume_serving(struct engine *engine) {
    const struct membership *group = group_membership(engine->group);
    int32_t keepers = membership_keepers(group);
    struct inheritance inheritance = {.kept = keepers != 0, .donor = NO_DONOR};
    if (keepers != 0 && keepers != (1 << group->count) - 1)
        inheritance.donor = __builtin_ctz((unsigned)keepers);
    struct scheduler_config config = tuned_scheduler(&engine->tuning);
    fit_jobs(engine);
    scheduler_resume(engine->scheduler, &config, inheritance);
    struct recovery *recovery = last_recovery(engine);
    recovery->ended_ms = monotonic_ms();
    recovery->ranks = group->count;
    log_line("recovered in %.1f s on %d of %d ranks, with a context of %d tokens and %s",
             1e-3 * (double)(recovery->ended_ms - recovery->began_ms), group->count,
             engine->config.ranks, engine->context,
             keepers != 0 ? "the recovery points" : "an empty cache");
}

static void stop_serving(struct engine *engine) {
    abort_jobs(engine);
    scheduler_free(engine->scheduler);
    engine->scheduler = NULL;
}

static void on_group_ready(void *context) {
    struct engine *engine = context;
    const struct membership *group = group_membership(engine->group);
    engine->context = group->memory.context;
    if (engine->scheduler != NULL) {
        resume_serving(engine);
    } else {
        tuning_begin(&engine->tuning, &engine->config, &engine->model->shape, group);
        if (!engine->tuning.racing)
            begin_serving(engine);
    }
    step_soon(engine);
}

static void on_group_stepped(void *context, const struct step_result *result) {
    struct engine *engine = context;
    if (engine->tuning.racing) {
        tuning_note_heat(&engine->tuning, result->elapsed_us);
        if (!engine->tuning.racing)
            begin_serving(engine);
    } else {
        scheduler_commit(engine->scheduler, result);
    }
    step_soon(engine);
}

static void on_group_failed(void *context, const struct status *cause) {
    struct engine *engine = context;
    engine->listener.failed(engine->listener.context, cause);
}

/* Two or three nodes are linked in every pair. Of four in a ring, opposite ones have no path. */
static enum gather_method gather_method_for(const struct engine_config *config) {
    if (config->gather == GATHER_RACE_UNLESS_SHARED && config->ranks > 3 && config->listen != NULL)
        return GATHER_RING;
    return (enum gather_method)config->gather;
}

/* The race is part of the start. */
static void on_group_interrupted(void *context, const struct status *cause) {
    struct engine *engine = context;
    if (engine->scheduler == NULL) {
        group_end(engine->group);
        on_group_failed(engine, cause);
        return;
    }
    engine->counters.recoveries++;
    *last_recovery(engine) = (struct recovery){.cause = *cause, .began_ms = monotonic_ms()};
    scheduler_interrupt(engine->scheduler, !group_membership(engine->group)->growing);
}

static void on_group_unavailable(void *context) {
    abort_jobs(context);
}

static int32_t on_pool_resized(void *context, int32_t pages, int32_t **moves) {
    struct engine *engine = context;
    engine->context = group_membership(engine->group)->memory.context; /* for new requests */
    return scheduler_resize_pool(engine->scheduler, pages, moves);
}

static void on_fault_struck(void *context, int32_t rank, struct fault fault) {
    struct engine *engine = context;
    if (engine->listener.struck != NULL)
        engine->listener.struck(engine->listener.context, rank, fault);
}

static struct group_config group_config_for(const struct model *model,
                                            const struct engine_config *config) {
    struct membership_config membership = {
        .shape = &model->shape,
        .admission = {.shape_fingerprint = shape_fingerprint(&model->shape),
                      .any_device = config->device == DEVICE_CHOICE_AUTO,
                      .device = config->device == DEVICE_CHOICE_CUDA ? DEVICE_CUDA : DEVICE_CPU},
        .assignment = {.ranks = config->ranks,
                       .max_rows = step_rows_limit(config->chunk, config->slots),
                       .slots = config->slots,
                       .context = config->context != CONTEXT_AUTOMATIC ? config->context
                                                                       : model->shape.max_positions,
                       .tokens = model->tokenizer != NULL ? tokenizer_count(model->tokenizer)
                                                          : model->shape.vocabulary,
                       .times_splits = config->split_rows_from == SPLIT_AUTOMATIC ||
                                       config->split_pools_from == SPLIT_AUTOMATIC,
                       .drafts = config->drafts > 0,
                       .dense = (enum dense_format)config->dense,
                       .overlap_rows = MAX(config->overlap_from, 0),
                       .gather = gather_method_for(config),
                       .remote = config->listen != NULL},
        .most_snapshots = config->snapshots != SNAPSHOTS_AUTOMATIC
                              ? config->snapshots
                              : MAX(LEAST_AUTOMATIC_SNAPSHOTS, SNAPSHOTS_A_SLOT * config->slots),
        .most_points = config->ranks > 1 ? POINTS_A_SLOT * config->slots : 0,
        .most_pages = howmany(config->cache_tokens, PAGE_TOKENS),
        .context_is_firm = config->context != CONTEXT_AUTOMATIC,
        .remote = config->listen != NULL,
        .step_deadline_ms = (int64_t)(1000 * config->step_deadline_s),
        .rejoin_wait_ms = (int64_t)(1000 * config->rejoin_wait_s),
    };
    return (struct group_config){membership,
                                 config->listen,
                                 config->worker_program,
                                 model->dir,
                                 DEVICE_CHOICES[config->device],
                                 config->allow_faults,
                                 config->key};
}

static struct status check_config(const struct model *model, const struct engine_config *config) {
    int32_t longest = model->shape.max_positions;
    TRY(shape_check_ranks(&model->shape, config->ranks));
    if (config->context > longest)
        return status_error(STATUS_INVALID,
                            "--context %d is past the model's max_position_embeddings of %d",
                            config->context, longest);
    if (config->cache_tokens > 0 && config->context > config->cache_tokens)
        return status_error(STATUS_INVALID, "--cache-tokens %d cannot hold a --context of %d",
                            config->cache_tokens, config->context);
    return status_ok();
}

struct status engine_group_config(const struct model *model, const struct engine_config *config,
                                  struct group_config *group) {
    TRY(check_config(model, config));
    *group = group_config_for(model, config);
    return status_ok();
}

struct status engine_open(struct event_base *loop, const struct model *model,
                          const struct engine_config *config, struct engine_listener listener,
                          struct engine **opened) {
    struct group_config group;
    TRY(engine_group_config(model, config, &group));
    struct engine *engine = allocate(1, sizeof *engine);
    engine->model = model;
    engine->config = *config;
    engine->listener = listener;
    engine->context = group.membership.assignment.context;
    struct group_listener handlers = {
        on_group_ready,       on_group_stepped, on_group_failed, on_group_interrupted,
        on_group_unavailable, on_pool_resized,  on_fault_struck, engine};
    struct status status = group_open(loop, &group, handlers, &engine->group);
    if (failed(status)) {
        free(engine);
        return status;
    }
    engine->next_step = evtimer_new(loop, on_next_step, engine);
    INVARIANT(engine->next_step != NULL);
    *opened = engine;
    return status_ok();
}

void engine_inject(struct engine *engine, int32_t rank, struct fault fault) {
    membership_inject(group_membership(engine->group), rank, fault);
}

void engine_drain(struct engine *engine) {
    engine->stopping = true;
}

void engine_stop(struct engine *engine) {
    engine->stopping = true;
    group_end(engine->group);
    stop_serving(engine);
}

void engine_close(struct engine *engine) {
    engine_stop(engine);
    group_close(engine->group);
    event_free(engine->next_step);
    free(engine);
}

static enum engine_state state_of(const struct engine *engine, const struct membership *group) {
    if (engine->stopping)
        return ENGINE_STOPPING;
    if (engine->scheduler == NULL && failed(group->cause))
        return ENGINE_FAILED;
    if (failed(group->cause))
        return group->unavailable ? ENGINE_UNAVAILABLE : ENGINE_RECOVERING;
    if (engine->scheduler != NULL)
        return ENGINE_READY;
    return group->phase == GROUP_GATHERING ? ENGINE_WAITING : ENGINE_LOADING;
}

struct engine_report engine_report(const struct engine *engine) {
    const struct membership *group = group_membership(engine->group);
    struct engine_report report = {.state = state_of(engine, group),
                                   .group = group,
                                   .context = engine->context,
                                   .recoveries = engine->recoveries,
                                   .counters = engine->counters};
    if (engine->scheduler != NULL) {
        report.load = scheduler_load(engine->scheduler);
        report.counters.steps = scheduler_counters(engine->scheduler);
    }
    return report;
}
