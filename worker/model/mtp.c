/* The MTP layer. Its row p takes the trunk's final state p and token p + 1, and predicts token
 * p + 2. A chained row takes the layer's own last state and draft instead. The layer has one
 * ordinary residual stream, and its caches follow the trunk's. */
#include "worker/model/blocks.h"
#include "worker/model/forward.h"

static struct tensor kept_states(const struct pass *pass) {
    return tensor_at(pass->step->memory.kept_states, pass->activation_type,
                     pass->sharding->assignment.slots * KEPT_STATES, pass->shape->hidden);
}

/* Gives the layer's input, as a block gives its output. `state_rows` says which state each row
 * takes, or is NULL. */
static struct tensor mtp_input(struct pass *pass, const int32_t *tokens, struct tensor states,
                               const int32_t *state_rows) {
    const struct mtp_weights *weights = &pass->weights->mtp;
    int32_t hidden = pass->shape->hidden;
    if (!owners_attend(pass))
        states = all_gather(pass, states);
    struct tensor embedded = embed(pass, tokens);
    embedded = states.spread.by_owner ? to_row_owners(pass, embedded) : all_gather(pass, embedded);
    struct tensor halves = new_activations(pass, embedded, 2 * hidden);
    rms_norm(pass, (struct norm){weights->embedding_norm, embedded, column_range(halves, 0, hidden),
                                 .zeroes_position_0 = true});
    rms_norm(pass, (struct norm){weights->hidden_norm, states, column_range(halves, hidden, hidden),
                                 .x_rows = state_rows});
    return to_row_owners(pass, gemm(pass, &weights->joint, halves));
}

/* Takes a block's output into the residual stream, and gives the next block's input. */
static struct tensor add_and_norm(struct pass *pass, const float *weight, struct tensor output,
                                  const struct tensor *residual) {
    return rms_norm(pass,
                    (struct norm){weight, output, new_activations(pass, output, output.columns),
                                  .addend = residual, .sum = residual});
}

void draft_tokens(struct pass *pass) {
    const struct step *step = pass->step;
    const struct mtp_weights *weights = &pass->weights->mtp;
    struct pass level = *pass;
    struct tensor x = kept_states(pass);
    for (level.step = step->levels; level.step < step->levels + step->level_count; level.step++) {
        const struct step_arrays *arrays = &level.step->device;
        x = level.step == step->levels
                ? mtp_input(&level, arrays->next_tokens, x, arrays->kept_rows)
                : mtp_input(&level, level.step[-1].device.output_tokens, x, NULL);
        struct tensor residual = new_activations(&level, x, x.columns);
        x = rms_norm(&level,
                     (struct norm){weights->attention_norm, x,
                                   new_activations(&level, x, x.columns), .sum = &residual});
        x = dsa_block(&level, &weights->dsa, pass->shape->layers, x);
        x = add_and_norm(&level, weights->mlp_norm, x, &residual);
        x = moe_block(&level, &weights->moe, x);
        x = add_and_norm(&level, weights->final_norm, x, &residual);
        /* A draft becomes the token of the step's next row. */
        choose_tokens(&level, &weights->head, x, step->device.tokens, step->device.tokens + 1);
    }
}

void keep_mtp_in_step(struct pass *pass, struct tensor states) {
    const struct step_arrays *arrays = &pass->step->device;
    const struct mtp_weights *weights = &pass->weights->mtp;
    if (pass->step->outputs > 0)
        rms_norm(pass,
                 (struct norm){NULL, states, kept_states(pass), .output_rows = arrays->kept_rows});
    struct tensor x = mtp_input(pass, arrays->next_tokens, states, NULL);
    x = rms_norm(pass, (struct norm){weights->attention_norm, x,
                                     .output = new_activations(pass, x, x.columns)});
    fill_kv_cache(pass, &weights->dsa, pass->shape->layers, x, NULL);
}
