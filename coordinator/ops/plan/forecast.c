#include "coordinator/ops/plan/forecast.h"

#include <string.h>
#include <sys/param.h>

#include "base/host/memory.h"

struct status forecaster_open(struct forecaster *forecaster, const struct group_config *config,
                              uint64_t node_bytes) {
    const struct compatibility_rules *asked = &config->membership.compatibility;
    *forecaster =
        (struct forecaster){.config = config->membership, .knows_available = node_bytes > 0};
    bool wants_gpu = asked->any_device ? node_bytes > 0 : asked->device == DEVICE_CUDA;
    bool may_use_gpu = node_bytes == 0 && (asked->any_device || wants_gpu);
    forecaster->available_bytes =
        node_bytes - memory_reserve(wants_gpu ? MEMORY_UNIFIED : MEMORY_HOST, node_bytes);
    struct channel_config local = {.command = config->channel.command};
    local.command.device = may_use_gpu ? "auto" : "cpu";

    struct panel *panel = &forecaster->panel;
    TRY(panel_open(panel, &local, 1, STALL_MS, (struct panel_listener){0}));
    if (panel->count == 0)
        return status_error(STATUS_ABORTED, "the worker did not start within %d s",
                            STALL_MS / 1000);
    forecaster->device = wants_gpu ? DEVICE_CUDA : panel->seats->hello.device;
    return panel->seats->hello.trouble;
}

void forecaster_close(struct forecaster *forecaster) {
    panel_close(&forecaster->panel);
}

static struct status ask(struct forecaster *forecaster, struct assignment assignment,
                         struct offer *offer) {
    struct panel *panel = &forecaster->panel;
    assignment.task = forecaster->device == DEVICE_CUDA ? TASK_SIZE_CUDA : TASK_SIZE;
    panel_assign(panel, 0, assignment);
    panel_await(panel, MESSAGE_OFFER, STALL_MS);
    panel_release(panel);
    TRY(panel->seats->outcome);
    *offer = panel->seats->offer;
    if (!forecaster->knows_available)
        forecaster->available_bytes = offer->available_bytes;
    forecaster->knows_available = true;
    offer->available_bytes = forecaster->available_bytes;
    return status_ok();
}

/* Asks for the first `count` ranks. Rank 0's slices are the widest, so it alone settles what fits.
 */
static struct status ask_ranks(struct forecaster *forecaster,
                               const struct membership_config *config, int32_t count) {
    static const struct hello NODES[MAX_RANKS] = {{.host = "its node", .memory_id = "0"},
                                                  {.host = "its node", .memory_id = "1"},
                                                  {.host = "its node", .memory_id = "2"},
                                                  {.host = "its node", .memory_id = "3"}};
    struct assignment assignment = config->assignment;
    forecaster->demand = demand_of(config, count);
    for (assignment.rank = 0; assignment.rank < count; assignment.rank++) {
        TRY(ask(forecaster, assignment, &forecaster->offers[assignment.rank]));
        forecaster->demand.hellos[assignment.rank] = &NODES[assignment.rank];
        forecaster->demand.offers[assignment.rank] = &forecaster->offers[assignment.rank];
    }
    return status_ok();
}

/* Asks as `serve` does, which asks again without an optional tower if the model does not fit. */
static struct status ask_until_settled(struct forecaster *forecaster,
                                       struct membership_config *config, int32_t count) {
    TRY(ask_ranks(forecaster, config, count));
    if (failed(plan_memory(&forecaster->demand, &(struct memory_plan){0})) &&
        forecaster->offers[0].has_vision && drop_optional_tower(config))
        return ask_ranks(forecaster, config, count);
    return status_ok();
}

struct status forecast_plan(struct forecaster *forecaster, struct membership_config *config,
                            struct forecast *forecast) {
    TRY(ask_until_settled(forecaster, config, config->assignment.ranks));
    memcpy(forecast->offers, forecaster->offers, sizeof forecast->offers);
    forecast->refusal = plan_memory(&forecaster->demand, &forecast->plan);
    if (failed(forecast->refusal))
        forecast->plan =
            (struct memory_plan){.pages = howmany(forecaster->demand.context, PAGE_TOKENS),
                                 .whole_attention = forecast->plan.whole_attention};
    forecast->layout = describe_attention_layout(&forecaster->demand, &forecast->plan);
    return status_ok();
}

struct status forecast_context(struct forecaster *forecaster, struct membership_config config,
                               int32_t *context) {
    struct memory_plan plan;
    TRY(ask_until_settled(forecaster, &config, 1));
    *context = failed(plan_memory(&forecaster->demand, &plan)) ? 0 : plan.context;
    return status_ok();
}

/* Finds the pages that fit beside the scratch of a context of `pages`. */
static struct status room_beside(struct forecaster *forecaster, struct membership_config *config,
                                 int32_t pages, int32_t *room) {
    config->assignment.context = MIN(pages * PAGE_TOKENS, config->shape->max_positions);
    TRY(ask_ranks(forecaster, config, 1));
    *room = most_pages_that_fit(&forecaster->demand);
    return status_ok();
}

/* A longer context has more scratch, so each trial bounds the answer from both sides. */
struct status forecast_longest_context(struct forecaster *forecaster,
                                       struct membership_config config, int32_t *context) {
    drop_optional_tower(&config);
    int32_t least = 0, most = howmany(config.shape->max_positions, PAGE_TOKENS), room;
    for (int32_t trial = most; least < most; trial = least == 0 ? 1 : (least + most + 1) / 2) {
        TRY(room_beside(forecaster, &config, trial, &room));
        least = MAX(least, MIN(trial, room));
        most = MIN(most, MAX(trial - 1, room));
    }
    *context = MIN(least * PAGE_TOKENS, config.shape->max_positions);
    return status_ok();
}

struct status forecast_surviving_context(struct forecaster *forecaster,
                                         struct membership_config config,
                                         const struct memory_plan *plan, int32_t *context) {
    *context = 0;
    if (--config.assignment.ranks == 0 || plan->context == 0)
        return status_ok();
    struct memory_plan smaller;
    TRY(ask_ranks(forecaster, &config, 1));
    if (!failed(replan_memory(forecaster->demand, &(int32_t){plan->points}, &smaller)))
        *context = MIN(smaller.context, plan->context);
    return status_ok();
}
