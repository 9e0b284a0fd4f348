#include "coordinator/tuning/tuning.h"

#include <stdio.h>
#include <string.h>
#include <sys/param.h>

#include "base/log.h"
#include "coordinator/group/step_deadline.h"
#include "coordinator/tuning/race_record.h"

static const char *form_name(enum expert_form form) {
    return form == EXPERTS_TILED ? "tiled" : "streamed";
}

static void log_forms(const struct race_prices *prices, const char *origin) {
    char line[256] = "";
    for (int32_t i = 0, used = 0; i < RACE_WIDTHS && prices->streamed_us[i] > 0; i++)
        used += snprintf(line + used, sizeof line - used, "%s%d %s (%+.1f%%)", i > 0 ? ", " : "",
                         RACED_ROWS[i], form_name(form_for(prices, RACED_ROWS[i])),
                         MIN(100 * (prices->tiled_us[i] / prices->streamed_us[i] - 1), 999));
    log_line("expert form by rows, with tiled's extra time: %s (%s)", line, origin);
}

/* NULL if there is something to race. */
static const char *reason_not_to_race(const struct tuning *tuning) {
    const struct model_shape *shape = tuning->shape;
    if (tuning->config->expert_form != EXPERTS_RACED)
        return "as given";
    if (memchr(shape->mlp, MLP_MOE, (size_t)shape->layers) == NULL)
        return "the model has no experts";
    if (tuning->group->members[0].hello.device == DEVICE_CPU)
        return "CPUs have only one";
    return membership_shares_device(tuning->group) ? "ranks that share a GPU cannot be timed"
                                                   : NULL;
}

void tuning_begin(struct tuning *tuning, const struct engine_config *config,
                  const struct model_shape *shape, const struct membership *group) {
    *tuning = (struct tuning){.config = config, .shape = shape, .group = group};
    for (int32_t rank = 0; rank < group->count; rank++)
        tuning->timings[rank] = group->members[rank].ready;
    const char *reason = reason_not_to_race(tuning);
    if (reason != NULL) {
        log_line("expert form: %s (%s)", form_name((enum expert_form)config->expert_form), reason);
    } else if (race_record_load(race_key(group), &tuning->prices)) {
        log_forms(&tuning->prices, "from an earlier race");
    } else {
        race_begin(&tuning->race, MIN(group->config.assignment.max_rows, group->memory.context));
        tuning->racing = true;
    }
}

/* Scattered tokens spread over the experts as several streams do. A round's heats all get the same.
 */
const struct step_plan *tuning_next_heat(struct tuning *tuning) {
    struct heat heat = race_heat(&tuning->race);
    for (int32_t row = 0; row < heat.rows; row++) {
        uint32_t number = (uint32_t)(tuning->race.round / 2 * MAX_DECODE_ROWS + row + 1);
        tuning->tokens[row] = (int32_t)((number * 2654435761U >> 8) %
                                        (uint32_t)tuning->group->config.assignment.tokens);
    }
    tuning->segment = (struct segment){
        .rows = heat.rows, .new_pages = 1, .output_rows = heat.rows, .last_target = TOKEN_SAMPLED};
    tuning->plan = (struct step_plan){.segment_count = 1,
                                      .token_count = heat.rows,
                                      .page_count = 1,
                                      .segments = &tuning->segment,
                                      .tokens = tuning->tokens,
                                      .pages = &tuning->page,
                                      .expert_form = heat.form};
    return &tuning->plan;
}

void tuning_note_heat(struct tuning *tuning, uint64_t elapsed_us) {
    race_note(&tuning->race, (double)elapsed_us);
    if (!tuning->race.over)
        return;
    tuning->racing = false;
    tuning->prices = race_prices(&tuning->race);
    log_forms(&tuning->prices, "raced");
    struct status saved = race_record_save(race_key(tuning->group), &tuning->prices);
    if (failed(saved))
        log_line("%s; the race will run again at the next start", saved.message);
}

static int32_t settle_split(const struct tuning *tuning, enum index_split split, int32_t given) {
    const struct membership *group = tuning->group;
    if (group->count == 1)
        return SPLIT_NEVER;
    bool measured = given == SPLIT_AUTOMATIC;
    int32_t from =
        measured ? split_threshold(split, tuning->timings, group->count, group->memory.context)
                 : given;
    const char *part = split == INDEX_SPLIT_ROWS ? "rows" : "pools";
    const char *origin = measured ? "measured" : "as given";
    if (group->founded_epoch != group->epoch)
        return from;
    if (from == SPLIT_NEVER)
        log_line("the indexer's %s are never split (%s)", part, origin);
    else
        log_line("the indexer's %s are split from position %d (%s)", part, from, origin);
    return from;
}

/* In units of scoring one pool in every layer that does. */
static int32_t fixed_row_cost(const struct model_shape *shape) {
    int32_t layers = 0;
    for (int32_t layer = 0; layer < shape->layers; layer++)
        layers += shape->attention[layer] == ATTENTION_DSA;
    double pools = row_work(shape, shape->index_topk) / (MAX(layers, 1) * INDEX_HEADS * INDEX_DIM);
    return (int32_t)MIN(pools + 1, INT32_MAX / 2);
}

struct scheduler_config tuned_scheduler(const struct tuning *tuning) {
    const struct engine_config *engine = tuning->config;
    const struct membership *group = tuning->group;
    int32_t picked_pools = tuning->shape->index_topk / POOL_TOKENS;
    struct scheduler_config config = {
        .slots = engine->slots,
        .pages = group->memory.pages,
        .snapshots = group->memory.snapshots,
        .points = group->memory.points,
        .recovery_interval = engine->recovery_interval,
        .chunk = engine->chunk,
        .queue_limit = MAX_QUEUED_REQUESTS,
        .ranks = group->count,
        /* Projecting a row's index queries takes as many multiply-adds as scoring q_rank pools. */
        .index_costs = {tuning->shape->q_rank, picked_pools},
        .step_costs = {fixed_row_cost(tuning->shape), picked_pools},
        .budget_us = (int64_t)(1000 * engine->token_budget_ms),
        .drafts = engine->drafts,
        .has_mtp = true,
    };
    config.split_rows_from = settle_split(tuning, INDEX_SPLIT_ROWS, engine->split_rows_from);
    config.split_pools_from = settle_split(tuning, INDEX_SPLIT_POOLS, engine->split_pools_from);
    for (int32_t rank = 0; rank < group->count; rank++)
        config.has_mtp &= group->members[rank].offer.has_mtp;
    for (int32_t rows = 1; rows <= MAX_DECODE_ROWS; rows++)
        config.forms[rows] = engine->expert_form == EXPERTS_RACED
                                 ? form_for(&tuning->prices, rows)
                                 : (enum expert_form)engine->expert_form;
    for (int32_t i = 0; i < RACE_WIDTHS; i++)
        config.prices.us[RACED_ROWS[i]] =
            MIN(tuning->prices.streamed_us[i], tuning->prices.tiled_us[i]);
    return config;
}
