/* The trunk is not running, so the memory of its four streams holds this layer's one, and the
 * two halves of its input. */
#include "worker/model/mtp.h"

#include "worker/model/blocks.h"
#include "worker/model/head.h"
#include "worker/parallel/collectives.h"

static void normalise(struct pass *pass, struct norm_args args) {
    args.rows = pass->rows;
    args.width = pass->sharding->shape.hidden;
    args.output_stride = max_i32(args.output_stride, args.width);
    args.eps = pass->sharding->shape.norm_eps;
    pass->device->ops->norm(pass->device, &args);
}

/* Adds the last block's output to the residual, and makes the next block's input. */
static void connect(struct pass *pass, const float *weight, bool first) {
    const struct scratch *scratch = pass->scratch;
    finish_gathers(pass);
    normalise(pass, (struct norm_args){.input = scratch->block_output,
                                       .addend = first ? NULL : scratch->streams,
                                       .sum = scratch->streams,
                                       .weight = weight,
                                       .output = scratch->block_input});
}

static void enter(struct pass *pass, const int32_t *tokens, const void *states,
                  const int32_t *state_rows) {
    const struct mtp_weights *weights = &pass->weights->mtp;
    int32_t hidden = pass->sharding->shape.hidden;
    void *halves = element_at(pass->device, pass->scratch->streams, (size_t)pass->rows * hidden);
    embed(pass, tokens);
    normalise(pass, (struct norm_args){.input = pass->scratch->block_output,
                                       .input_rows = pass->step->device.embedded_rows,
                                       .weight = weights->embedding_norm,
                                       .output = halves,
                                       .output_stride = 2 * hidden});
    normalise(pass, (struct norm_args){.input = states,
                                       .input_rows = state_rows,
                                       .weight = weights->hidden_norm,
                                       .output = element_at(pass->device, halves, hidden),
                                       .output_stride = 2 * hidden});
    project_output(pass, &weights->joint, halves);
    connect(pass, weights->attention_norm, true);
}

static const struct layer_cache *own_cache(const struct pass *pass) {
    return &pass->cache->layers[pass->sharding->shape.layers];
}

void predict_drafts(struct pass *pass) {
    const struct step *step = pass->step;
    const struct mtp_weights *weights = &pass->weights->mtp;
    for (const struct step *level = step->levels; level < step->levels + step->level_count;
         level++) {
        pass->step = level;
        pass->rows = level->batch.rows;
        if (level == step->levels)
            enter(pass, level->device.next_tokens, step->memory.kept_states,
                  level->device.kept_rows);
        else
            enter(pass, level[-1].device.output_tokens, pass->scratch->block_input, NULL);
        dsa_block(pass, NULL, &weights->dsa, own_cache(pass));
        connect(pass, weights->mlp_norm, false);
        moe_block(pass, NULL, &weights->moe);
        connect(pass, weights->final_norm, false);
        choose_tokens(pass, step->device.tokens, step->device.tokens + 1);
    }
    pass->step = step;
    pass->rows = step->batch.rows;
}

void keep_mtp_in_step(struct pass *pass) {
    const struct step *step = pass->step;
    normalise(pass, (struct norm_args){.input = pass->scratch->block_input,
                                       .output = step->memory.kept_states,
                                       .output_rows = step->device.kept_rows});
    enter(pass, step->device.next_tokens, pass->scratch->block_input, NULL);
    append_latents(pass, &pass->weights->mtp.dsa, own_cache(pass));
}
