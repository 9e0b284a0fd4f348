#include "worker/model/forward.h"

#include "worker/model/blocks.h"
#include "worker/model/gather.h"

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

static void embed(struct pass *pass) {
    struct gather output = gather_columns(pass, pass->scratch->block_output, pass->share->hidden);
    RUN(pass, lookup, .table = pass->weights->embedding, .ids = pass->step->device.tokens,
        .output = output.mine[0], .rows = pass->rows, .table_rows = pass->share->shape.vocabulary,
        .width = pass->share->hidden.mine.count);
    all_gather(pass, &output);
}

static void choose_tokens(struct pass *pass) {
    const struct step *step = pass->step;
    struct cut vocabulary = pass->share->vocabulary;
    float *logits = pass->scratch->logits;
    connect(pass, NULL, pass->weights->final_norm, false);
    for (int32_t first = 0; first < step->outputs; first += LOGIT_ROWS) {
        int32_t rows = min_i32(LOGIT_ROWS, step->outputs - first);
        struct gather gather =
            gather_one(pass, split_columns(pass, logits, rows, vocabulary, sizeof(float)));
        RUN(pass, linear,
            {float_product_of(&pass->weights->head, pass->scratch->block_input, gather.mine[0])},
            .rows = rows, .row_map = step->device.output_rows + first);
        all_gather(pass, &gather);
        RUN(pass, sample, .logits = logits, .draws = step->device.draws + first,
            .tokens = step->device.output_tokens + first, .logprobs = step->device.logprobs + first,
            .rows = rows, .vocabulary = vocabulary.total,
            .candidates = pass->share->assignment.tokens);
    }
}

struct status forward(struct pass *pass) {
    embed(pass);
    for (int32_t index = 0; index < pass->share->shape.layers; index++) {
        TRY(pass->status);
        TRY(check_wanted(pass->transport));
        run_layer(pass, index);
    }
    if (pass->step->outputs > 0)
        choose_tokens(pass);
    return pass->status;
}
