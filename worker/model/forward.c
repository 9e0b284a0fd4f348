#include "worker/model/forward.h"

#include "worker/model/blocks.h"
#include "worker/model/mtp.h"
#include "worker/model/token_ends.h"

static void connect(struct pass *pass, const struct hyper_weights *weights, const float *norm,
                    bool first) {
    const struct model_shape *shape = &pass->share->shape;
    const struct scratch *scratch = pass->scratch;
    RUN(pass, hyper, .block_output = scratch->block_output, .first = first,
        .streams = scratch->streams, .merges = scratch->merges, .weights = weights,
        .norm_weight = norm, .block_input = scratch->block_input, .rows = pass->rows,
        .hidden = shape->hidden, .sinkhorn_rounds = shape->sinkhorn_rounds,
        .norm_eps = shape->norm_eps, .hc_eps = shape->hc_eps);
}

static void run_layer(struct pass *pass, int32_t index) {
    const struct layer_weights *layer = &pass->weights->layers[index];
    connect(pass, &layer->to_attention.hyper, layer->to_attention.norm, index == 0);
    if (pass->share->shape.attention[index] == ATTENTION_KDA)
        kda_block(pass, &layer->kda, &pass->cache->layers[index]);
    else
        dsa_block(pass, &layer->dsa, &pass->cache->layers[index]);
    connect(pass, &layer->to_mlp.hyper, layer->to_mlp.norm, false);
    if (pass->share->shape.mlp[index] == MLP_DENSE)
        dense_block(pass, &layer->dense);
    else
        moe_block(pass, &layer->moe);
}

struct status forward(struct pass *pass) {
    const struct step *step = pass->step;
    predict_drafts(pass);
    embed(pass, step->device.tokens);
    for (int32_t index = 0; index < pass->share->shape.layers; index++) {
        TRY(pass->status);
        TRY(check_wanted(pass->transport));
        run_layer(pass, index);
    }
    if (step->outputs > 0 || pass->share->predicts)
        connect(pass, NULL, pass->weights->final_norm, false);
    choose_tokens(pass, step->device.tokens, step->device.next_tokens);
    if (pass->share->predicts)
        keep_mtp_in_step(pass);
    return pass->status;
}
