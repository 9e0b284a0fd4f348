#include "coordinator/engine/config.h"

#include <sys/param.h>

#include "coordinator/scheduler/scheduler.h"

enum {
    LEAST_AUTOMATIC_SNAPSHOTS = 16,
    SNAPSHOTS_A_SLOT = 4,
    POINTS_A_SLOT = MAX_POINTS / MAX_SLOTS,
    /* One turn leaves a point at its system prompt's end, at its prompt's and at its reply's. */
    LEAST_LASTING_POINTS = 4,
};

const char *const DEVICE_CHOICES[] = {"auto", "cpu", "cuda", NULL};
const char *const VISION_CHOICES[] = {"auto", "on", "off", NULL};

/* Two or three nodes are linked in every pair. Of four in a ring, opposite ones have no path. */
static enum gather_method gather_method_for(const struct engine_config *config) {
    if (config->gather == GATHER_RACE_UNLESS_SHARED && config->ranks > 3 &&
        config->channel.listen != NULL)
        return GATHER_RING;
    return (enum gather_method)config->gather;
}

/* Only sequence-parallel steps gain from whole attention matrices. */
static enum attention_layout attention_layout_for(const struct engine_config *config) {
    bool has_such_steps =
        config->sequence_parallel_from != SPLIT_NEVER &&
        config->sequence_parallel_from <= step_rows_limit(config->chunk, config->slots);
    if (config->attention_layout == ATTENTION_AUTOMATIC && !has_such_steps)
        return ATTENTION_SLICED;
    return (enum attention_layout)config->attention_layout;
}

/* A single rank has no use for points, unless its cache can outlast the coordinator. */
static int32_t most_points_for(const struct engine_config *config) {
    const struct channel_config *channel = &config->channel;
    if ((channel->listen != NULL || channel->command.cache_dir != NULL) && config->snapshots != 0)
        return MAX(POINTS_A_SLOT * config->slots, LEAST_LASTING_POINTS);
    return config->ranks > 1 ? POINTS_A_SLOT * config->slots : 0;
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
    group->membership = (struct membership_config){
        .shape = &model->shape,
        .compatibility = {.shape_fingerprint = shape_fingerprint(&model->shape),
                          .any_device = config->device == DEVICE_CHOICE_AUTO,
                          .device = config->device == DEVICE_CHOICE_CUDA ? DEVICE_CUDA : DEVICE_CPU,
                          .precision = config->precision},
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
                       .precision = config->precision,
                       .sequence_parallel = config->sequence_parallel_from > 0,
                       .overlap_rows = MAX(config->overlap_from, 0),
                       .disk_bytes = (uint64_t)(config->cache_disk_gib * 0x1p30),
                       .campaign = config->campaign,
                       .gather = gather_method_for(config),
                       .small_gathers = (enum small_gathers_choice)config->small_gathers,
                       .step_deadline_ms = (int32_t)(1000 * config->step_deadline_s),
                       .remote = config->channel.listen != NULL},
        .most_snapshots = config->snapshots != SNAPSHOTS_AUTOMATIC
                              ? config->snapshots
                              : MAX(LEAST_AUTOMATIC_SNAPSHOTS, SNAPSHOTS_A_SLOT * config->slots),
        .most_points = most_points_for(config),
        .most_pages = howmany(config->cache_tokens, PAGE_TOKENS),
        .context_is_firm = config->context != CONTEXT_AUTOMATIC,
        .tower_is_optional = config->vision == VISION_AUTOMATIC,
        .attention_layout = attention_layout_for(config),
        .check_kernels = (enum check_kernels)config->check_kernels,
        .step_deadline_ms = (int64_t)(1000 * config->step_deadline_s),
        .rejoin_wait_ms = (int64_t)(1000 * config->rejoin_wait_s),
    };
    if (config->vision != VISION_OFF && model->image_processor != NULL)
        group->membership.assignment.vision = processor_vision_settings(model->image_processor);
    group->channel = config->channel;
    group->channel.command.model_dir = model->dir;
    group->channel.command.precision = config->precision;
    group->channel.command.device = DEVICE_CHOICES[config->device];
    if (model->has_random_weights) {
        group->membership.assignment.random_shape = model->shape;
        group->membership.compatibility.needs_no_checkpoint = true;
        group->channel.command.model_dir = NULL;
    }
    return status_ok();
}
