#include "worker/model/forward.h"

#include "worker/model/blocks.h"

static struct tensor attention_block(struct pass *pass, int32_t index, struct tensor x) {
    const struct layer_weights *layer = &pass->weights->layers[index];
    switch ((enum attention_kind)pass->shape->attention[index]) {
    case ATTENTION_KDA:
        return kda_block(pass, &layer->kda, index, x);
    case ATTENTION_DSA:
        return dsa_block(pass, &layer->dsa, index, x);
    }
    __builtin_unreachable();
}

static struct tensor mlp_block(struct pass *pass, int32_t index, struct tensor x) {
    const struct layer_weights *layer = &pass->weights->layers[index];
    if (pass->shape->mlp[index] == MLP_DENSE)
        return dense_block(pass, &layer->dense, x);
    return moe_block(pass, &layer->moe, x);
}

void forward(struct pass *pass) {
    const struct step *step = pass->step;
    struct tensor output = end_block(pass, to_row_owners(pass, embed(pass, step->device.tokens)));
    struct residual residual = new_residual(pass, output);

    for (int32_t index = 0; index < pass->shape->layers; index++) {
        const struct layer_weights *layer = &pass->weights->layers[index];
        struct tensor x =
            mhc(pass, &layer->attention_mhc, layer->attention_norm, &residual, output);
        output = end_block(pass, attention_block(pass, index, x));
        x = mhc(pass, &layer->mlp_mhc, layer->mlp_norm, &residual, output);
        output = end_block(pass, mlp_block(pass, index, x));
    }

    struct tensor states = mhc(pass, NULL, pass->weights->final_norm, &residual, output);
    if (step->outputs > 0) {
        states = all_gather(pass, states);
        /* A chosen token becomes its row's next token, which the MTP layer takes as its input. */
        choose_tokens(pass, &pass->weights->head, states, step->device.tokens,
                      step->device.next_tokens);
    }
    if (pass->sharding->has_mtp)
        keep_mtp_in_step(pass, states);
}
