#include "worker/model/blocks.h"
#include "worker/model/gather.h"

void dense_block(struct pass *pass, const struct mlp_weights *weights) {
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

/* The output has a row for each pick, in sorted order; so has the input, unless `picks_per_input`.
 */
static void run_experts(struct pass *pass, struct product product, int32_t picks_per_input) {
    RUN(pass, linear, {product}, .rows = expert_picks(pass),
        .swiglu_limit = pass->share->shape.swiglu_limit,
        .row_map = picks_per_input ? pass->scratch->moe.order : NULL,
        .tiles = pass->scratch->moe.tiles, .picks = expert_picks(pass),
        .picks_per_input = picks_per_input);
}

static struct gather gather_activations(const struct pass *pass, bool with_shared) {
    const struct moe_scratch *scratch = &pass->scratch->moe;
    size_t bytes = pass->device->element_bytes;
    return gather_both(
        pass,
        split_columns(pass, scratch->activations, expert_picks(pass), pass->share->expert, bytes),
        with_shared ? split_columns(pass, scratch->shared_activations, pass->rows,
                                    pass->share->shared, bytes)
                    : (struct split_output){0});
}

void routed_experts(struct pass *pass, const struct mlp_weights *experts,
                    const struct mlp_weights *shared) {
    const struct share *share = pass->share;
    const struct moe_scratch *scratch = &pass->scratch->moe;
    RUN(pass, sort, .expert_ids = scratch->expert_ids, .order = scratch->order,
        .places = scratch->places, .tiles = scratch->tiles, .workspace = scratch->sort_workspace,
        .picks = expert_picks(pass), .experts = share->shape.experts);
    struct gather activations = gather_activations(pass, shared);
    run_experts(pass,
                product_of(&experts->gate_up, pass->scratch->block_input, activations.mine[0]),
                share->shape.experts_per_token);
    all_gather(pass, &activations);

    struct gather output = gather_columns(pass, pass->scratch->block_output, share->hidden);
    if (shared)
        RUN(pass, linear, {product_of(&shared->down, scratch->shared_activations, output.mine[0])},
            .rows = pass->rows);
    run_experts(pass, product_of(&experts->down, scratch->activations, scratch->expert_outputs), 0);
    RUN(pass, combine, .expert_outputs = scratch->expert_outputs, .places = scratch->places,
        .weights = scratch->weights, .sums = output.mine[0], .rows = pass->rows,
        .picks = share->shape.experts_per_token, .width = share->hidden.mine.count);
    all_gather(pass, &output);
}

void moe_block(struct pass *pass, const struct moe_weights *weights) {
    const struct model_shape *shape = &pass->share->shape;
    const struct moe_scratch *scratch = &pass->scratch->moe;
    const void *x = pass->scratch->block_input;
    RUN(pass, linear,
        {float_product_of(&weights->router, x, scratch->logits),
         product_of(&weights->shared.gate_up, x, gather_activations(pass, true).mine[1])},
        .rows = pass->rows, .swiglu_limit = shape->swiglu_limit);
    RUN(pass, route, .logits = scratch->logits, .bias = weights->router_bias,
        .expert_ids = scratch->expert_ids, .weights = scratch->weights, .rows = pass->rows,
        .experts = shape->experts, .picks = shape->experts_per_token, .scale = shape->routed_scale,
        .normalise = shape->normalise_routing);
    routed_experts(pass, &weights->experts, &weights->shared);
}
