/* The scheduler's settings that come from measuring a loaded group: where the indexer is split, and
 * which expert form each decode step takes. None of them changes an answer. */
#include <string.h>
#include <sys/param.h>

#include "base/log.h"
#include "coordinator/engine/state.h"
#include "coordinator/tuning/race_record.h"

/* Returns NULL if there is something to race. */
static const char *reason_not_to_race(const struct engine *engine) {
    const struct model_shape *shape = &engine->model->shape;
    if (engine->config.expert_form != EXPERTS_RACED)
        return "as given";
    if (memchr(shape->mlp, MLP_MOE, (size_t)shape->layers) == NULL)
        return "the model has no experts";
    if (engine->group.membership->members[0].hello.device == DEVICE_CPU)
        return "CPUs have only one";
    return membership_shares_device(engine->group.membership)
               ? "ranks that share a GPU cannot be timed"
               : NULL;
}

void calibrate(struct engine *engine) {
    const struct membership *group = engine->group.membership;
    const struct assignment *assignment = &group->config.assignment;
    int32_t max_rows = MIN(assignment->max_rows, group->memory.context);
    /* A worker's HELLO describes its checkpoint, which random weights have nothing to do with. */
    uint64_t key =
        has_random_weights(assignment) ? shape_fingerprint(&assignment->random_shape) : 0;
    for (int32_t rank = 0; rank < group->count; rank++) {
        engine->timings[rank] = group->members[rank].ready;
        key = race_key(key, &group->members[rank].hello, assignment->precision, max_rows);
    }
    const char *reason = reason_not_to_race(engine);
    if (reason != NULL)
        log_line("expert form: %s (%s)",
                 expert_form_name((enum expert_form)engine->config.expert_form), reason);
    else
        tuner_begin(&engine->tuner, key, max_rows, assignment->tokens);
}

/* Returns the position from which the split is used. Only the first group logs it. */
static int32_t settle_split(const struct engine *engine, enum index_split split, int32_t given) {
    const struct membership *group = engine->group.membership;
    if (group->count == 1)
        return SPLIT_NEVER;
    bool measured = given == SPLIT_AUTOMATIC;
    int32_t from =
        measured ? split_threshold(split, engine->timings, group->count, group->memory.context)
                 : given;
    const char *axis = split == INDEX_SPLIT_ROWS ? "rows" : "pools";
    const char *origin = measured ? "measured" : "as given";
    if (group->founded_epoch != group->epoch)
        return from;
    if (from == SPLIT_NEVER)
        log_line("the indexer's %s are never split (%s)", axis, origin);
    else
        log_line("the indexer's %s are split from position %d (%s)", axis, from, origin);
    return from;
}

struct scheduler_config calibrated_config(const struct engine *engine) {
    const struct membership *group = engine->group.membership;
    struct scheduler_config config = {
        .slots = engine->config.slots,
        .pages = group->memory.pages,
        .snapshots = group->memory.snapshots,
        .points = group->memory.points,
        .recovery_interval = engine->config.recovery_interval,
        .chunk = engine->config.chunk,
        .queue_limit = MAX_QUEUED_REQUESTS,
        .ranks = group->count,
        .sequence_parallel_from = MAX(engine->config.sequence_parallel_from, 0),
        .whole_attention = group->memory.whole_attention,
        .index_costs = index_row_costs(&engine->model->shape),
        .step_costs = step_row_costs(&engine->model->shape),
        .budget_us = (int64_t)(1000 * engine->config.token_budget_ms),
        .drafts = engine->config.drafts,
        .has_mtp = true,
        .tower = engine->model->shape.vision,
        .embedding_rows = group->config.assignment.vision.embedding_rows,
        .catalog = cache_lasts(engine) ? &engine->lasting.catalog : NULL,
    };
    config.split_rows_from = settle_split(engine, INDEX_SPLIT_ROWS, engine->config.split_rows_from);
    config.split_pools_from =
        settle_split(engine, INDEX_SPLIT_POOLS, engine->config.split_pools_from);
    for (int32_t rank = 0; rank < group->count; rank++)
        config.has_mtp &= group->members[rank].offer.has_mtp;
    for (int32_t rows = 1; rows <= MAX_DECODE_ROWS; rows++)
        config.forms[rows] = engine->config.expert_form == EXPERTS_RACED
                                 ? form_for(&engine->tuner.prices, rows)
                                 : (enum expert_form)engine->config.expert_form;
    for (int32_t i = 0; i < RACE_WIDTHS; i++)
        config.prices.us[RACED_ROWS[i]] =
            MIN(engine->tuner.prices.streamed_us[i], engine->tuner.prices.tiled_us[i]);
    return config;
}
