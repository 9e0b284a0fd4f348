#include "worker/model/forward.h"

#include "worker/model/blocks.h"
#include "worker/model/gather.h"
#include "worker/model/mtp.h"
#include "worker/model/token_ends.h"

static void run_layer(struct pass *pass, int32_t index) {
    const struct layer_weights *layer = &pass->weights->layers[index];

    if (pass->share->shape.attention[index] == ATTENTION_KDA)
        kda_block(pass, &layer->to_attention, &layer->kda, &pass->cache->layers[index]);
    else
        dsa_block(pass, &layer->to_attention, &layer->dsa, &pass->cache->layers[index]);

    if (pass->share->shape.mlp[index] == MLP_DENSE)
        dense_block(pass, &layer->to_mlp, &layer->dense);
    else
        moe_block(pass, &layer->to_mlp, &layer->moe);
}

static struct status run_trunk(struct pass *pass) {
    pass->overlaps = step_overlaps(pass->share, pass->rows);
    for (int32_t index = 0; index < pass->share->shape.layers && !failed(pass->status); index++) {
        run_layer(pass, index);
        if (!failed(pass->status))
            pass->status = check_wanted(pass->transport);
    }
    finish_gathers(pass);
    pass->overlaps = false;
    return pass->status;
}

struct status forward(struct pass *pass) {
    const struct step *step = pass->step;
    predict_drafts(pass);
    embed(pass, step->device.tokens);
    TRY(run_trunk(pass));
    if (step->outputs > 0 || pass->share->predicts)
        leave_trunk(pass);
    choose_tokens(pass, step->device.tokens, step->device.next_tokens);
    if (pass->share->predicts)
        keep_mtp_in_step(pass);
    return pass->status;
}
