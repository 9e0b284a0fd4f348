/* The forward pass. A block reads the scratch's block_input and leaves its block_output, both whole
 * on every rank. */
#include "worker/model/forward.h"

#include "worker/model/gather.h"
#include "worker/model/indexer.h"

static void project_output(struct pass *pass, const struct matrix *matrix, const void *input) {
    struct gather output = gather_columns(pass, pass->scratch->block_output, pass->share->hidden);
    RUN(pass, linear, {product_of(matrix, input, output.mine[0])}, .rows = pass->rows);
    all_gather(pass, &output);
}

static void project_kda_inputs(struct pass *pass, const struct kda_weights *weights) {
    const struct kda_scratch *scratch = &pass->scratch->kda;
    const void *x = pass->scratch->block_input;
    int32_t channels = weights->q.outputs, stride = DELTA_INPUTS * channels;
    void *forget = scratch->low_ranks;
    void *gate = element_at(pass->device, forget, (size_t)pass->rows * KDA_DIM);
    RUN(pass, linear,
        {product_into(pass, &weights->q, x, scratch->inputs, DELTA_Q * channels, stride),
         product_into(pass, &weights->k, x, scratch->inputs, DELTA_K * channels, stride),
         product_into(pass, &weights->v, x, scratch->inputs, DELTA_V * channels, stride),
         product_of(&weights->forget_a, x, forget), product_of(&weights->gate_a, x, gate),
         float_product_of(&weights->beta, x, scratch->betas)},
        .rows = pass->rows);
    RUN(pass, linear,
        {product_into(pass, &weights->forget_b, forget, scratch->inputs, DELTA_FORGET * channels,
                      stride),
         product_of(&weights->gate_b, gate, scratch->output_gate)},
        .rows = pass->rows);
}

static void kda_block(struct pass *pass, const struct kda_weights *weights,
                      const struct layer_cache *cache) {
    const struct share *share = pass->share;
    const struct kda_scratch *scratch = &pass->scratch->kda;
    project_kda_inputs(pass, weights);
    struct gather heads = gather_columns(pass, scratch->head_outputs, share->kda_outputs);
    RUN(pass, delta, .batch = pass->step->batch, .inputs = scratch->inputs,
        .output_gate = scratch->output_gate, .betas = scratch->betas + share->kda_heads.first,
        .beta_stride = share->shape.kda_heads, .heads = share->kda_heads.count,
        .weights = weights->delta, .gate_lower_bound = share->shape.gate_lower_bound,
        .norm_eps = share->shape.norm_eps, .slots = cache->slots,
        .slot_stride_bytes = pass->cache->slot_bytes, .output = heads.mine[0],
        .workspace = scratch->workspace);
    all_gather(pass, &heads);
    project_output(pass, &weights->output, scratch->head_outputs);
}

static void append_latents(struct pass *pass, const struct dsa_weights *weights,
                           const struct layer_cache *cache) {
    const struct dsa_scratch *scratch = &pass->scratch->dsa;
    const struct indexer_weights *indexer = &weights->indexer;
    const void *x = pass->scratch->block_input;
    RUN(pass, linear,
        {product_of(&weights->query_a, x, scratch->low_queries),
         product_of(&weights->latent, x, scratch->latents),
         product_into(pass, &indexer->key, x, scratch->pool_inputs, 0, POOL_INPUT_WIDTH),
         product_into(pass, &indexer->gate, x, scratch->pool_inputs, INDEX_DIM, POOL_INPUT_WIDTH),
         float_product_of(&indexer->head_weights, x, scratch->head_weights)},
        .rows = pass->rows);
    RUN(pass, latent, .batch = pass->step->batch, .low_queries = scratch->low_queries,
        .latents = scratch->latents, .pool_inputs = scratch->pool_inputs,
        .q_rank = pass->share->shape.q_rank, .weights = weights->norms,
        .norm_eps = pass->share->shape.norm_eps, .latent_cache = cache->latents,
        .pool_cache = cache->pools, .slots = cache->slots,
        .slot_stride_bytes = pass->cache->slot_bytes);
}

static void project_each_head(struct pass *pass, const struct matrix *matrix, const void *input,
                              void *output) {
    int32_t heads = pass->share->dsa_heads.count;
    struct product product = product_of(matrix, input, output);
    product.input_stride *= heads;
    product.group_outputs = matrix->outputs / heads;
    RUN(pass, linear, {product}, .rows = pass->rows);
}

static void dsa_block(struct pass *pass, const struct dsa_weights *weights,
                      const struct layer_cache *cache) {
    const struct dsa_scratch *scratch = &pass->scratch->dsa;
    append_latents(pass, weights, cache);
    pick_pools(pass, &weights->indexer, cache);
    RUN(pass, linear, {product_of(&weights->query_b, scratch->low_queries, scratch->queries)},
        .rows = pass->rows);
    project_each_head(pass, &weights->keys, scratch->queries, scratch->attended);
    RUN(pass, attention, .batch = pass->step->batch, .queries = scratch->attended,
        .picks = scratch->picks, .latent_cache = cache->latents,
        .heads = pass->share->dsa_heads.count, .k = pass->share->k);
    struct gather heads = gather_columns(pass, scratch->head_outputs, pass->share->dsa_outputs);
    project_each_head(pass, &weights->values, scratch->attended, heads.mine[0]);
    all_gather(pass, &heads);
    project_output(pass, &weights->output, scratch->head_outputs);
}

static void dense_block(struct pass *pass, const struct mlp_weights *weights) {
    void *activations = pass->scratch->dense_activations;
    struct gather gather = gather_columns(pass, activations, pass->share->dense);
    RUN(pass, linear, {product_of(&weights->gate_up, pass->scratch->block_input, gather.mine[0])},
        .rows = pass->rows, .swiglu_limit = pass->share->shape.swiglu_limit);
    all_gather(pass, &gather);
    project_output(pass, &weights->down, activations);
}

static int32_t expert_picks(const struct pass *pass) {
    return pass->rows * pass->share->shape.experts_per_token;
}

static void route(struct pass *pass, const struct moe_weights *weights) {
    const struct model_shape *shape = &pass->share->shape;
    const struct moe_scratch *scratch = &pass->scratch->moe;
    RUN(pass, route, .logits = scratch->logits, .bias = weights->router_bias,
        .expert_ids = scratch->expert_ids, .weights = scratch->weights, .rows = pass->rows,
        .experts = shape->experts, .picks = shape->experts_per_token, .scale = shape->routed_scale,
        .normalise = shape->normalise_routing);
    RUN(pass, sort, .expert_ids = scratch->expert_ids, .order = scratch->order,
        .tiles = scratch->tiles, .picks = expert_picks(pass), .experts = shape->experts);
}

/* The output has a row for each pick. */
static void run_experts(struct pass *pass, struct product product, int32_t picks_per_input) {
    RUN(pass, linear, {product}, .rows = expert_picks(pass),
        .swiglu_limit = pass->share->shape.swiglu_limit, .row_map = pass->scratch->moe.order,
        .tiles = pass->scratch->moe.tiles, .picks_per_input = picks_per_input);
}

static void moe_block(struct pass *pass, const struct moe_weights *weights) {
    const struct share *share = pass->share;
    const struct moe_scratch *scratch = &pass->scratch->moe;
    const void *x = pass->scratch->block_input;
    size_t element_bytes = pass->device->element_bytes;
    struct gather activations = gather_both(
        pass,
        split_columns(pass, scratch->activations, expert_picks(pass), share->expert, element_bytes),
        split_columns(pass, scratch->shared_activations, pass->rows, share->shared, element_bytes));
    RUN(pass, linear,
        {float_product_of(&weights->router, x, scratch->logits),
         product_of(&weights->shared.gate_up, x, activations.mine[1])},
        .rows = pass->rows, .swiglu_limit = share->shape.swiglu_limit);
    route(pass, weights);
    run_experts(pass, product_of(&weights->experts.gate_up, x, activations.mine[0]),
                share->shape.experts_per_token);
    all_gather(pass, &activations);

    struct gather output = gather_columns(pass, pass->scratch->block_output, share->hidden);
    RUN(pass, linear,
        {product_of(&weights->shared.down, scratch->shared_activations, output.mine[0])},
        .rows = pass->rows);
    run_experts(
        pass, product_of(&weights->experts.down, scratch->activations, scratch->expert_outputs), 1);
    RUN(pass, combine, .expert_outputs = scratch->expert_outputs, .weights = scratch->weights,
        .sums = output.mine[0], .rows = pass->rows, .picks = share->shape.experts_per_token,
        .width = share->hidden.mine.count);
    all_gather(pass, &output);
}

static void connect(struct pass *pass, const struct hyper_weights *weights, const float *norm,
                    bool first) {
    const struct model_shape *shape = &pass->share->shape;
    const struct scratch *scratch = pass->scratch;
    RUN(pass, hyper, .block_output = scratch->block_output, .first = first,
        .streams = scratch->streams, .merges = scratch->merges, .weights = weights,
        .norm_weight = norm, .block_input = scratch->block_input,
        .workspace = scratch->hyper_workspace, .rows = pass->rows, .hidden = shape->hidden,
        .sinkhorn_rounds = shape->sinkhorn_rounds, .norm_eps = shape->norm_eps,
        .hc_eps = shape->hc_eps);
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
    RUN(pass, embed, .table = pass->weights->embedding, .tokens = pass->step->device.tokens,
        .output = output.mine[0], .rows = pass->rows, .width = pass->share->hidden.mine.count);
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
