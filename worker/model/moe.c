#include "worker/model/blocks.h"
#include "worker/parallel/collectives.h"

void dense_block(struct pass *pass, const struct entrance *entrance,
                 const struct mlp_weights *weights) {
    void *activations = pass->scratch->dense_activations;
    while (next_part(pass)) {
        enter_block(pass, entrance);
        struct gather gather = gather_columns(pass, activations, pass->sharding->dense);
        RUN(pass, gemm, {product_of(&weights->gate_up, part_input(pass), gather.mine[0])},
            .m = pass->rows, .swiglu_limit = pass->sharding->shape.swiglu_limit);
        PREFETCH(pass, &weights->down);
        all_gather(pass, &gather);
    }
    project_output(pass, &weights->down, activations);
}

/* For the routed experts, a part is as many picks as its rows made, but taken in sorted order. So
 * an expert's weights are read by one part, unless it lies on a boundary. */
static struct slice part_picks(const struct pass *pass) {
    return slice_times((struct slice){pass->first_row, pass->rows},
                       pass->sharding->shape.experts_per_token);
}

static int32_t step_picks(const struct pass *pass) {
    return pass->step->batch.rows * pass->sharding->shape.experts_per_token;
}

static int32_t tile_rows(const struct pass *pass) {
    if (pass->step->expert_form == EXPERTS_BY_SIZE)
        return expert_tile_rows(step_picks(pass), pass->sharding->shape.experts);
    return pass->step->expert_form == EXPERTS_STREAMED ? NARROW_TILE_ROWS : WIDE_TILE_ROWS;
}

/* The output has a row for each pick; so has the input, unless `picks_per_input`. */
static void run_experts(struct pass *pass, struct gemm_problem product, int32_t picks_per_input) {
    const struct moe_scratch *scratch = &pass->scratch->moe;
    struct slice picks = part_picks(pass);
    RUN(pass, gemm, {product}, .m = picks.count, .swiglu_limit = pass->sharding->shape.swiglu_limit,
        .row_map = picks_per_input ? scratch->order + picks.first : NULL, .tiles = scratch->tiles,
        .picks = step_picks(pass), .tile_rows = tile_rows(pass), .first_row = picks.first,
        .picks_per_input = picks_per_input);
}

static void *part_of_picks(const struct pass *pass, void *picks, size_t width) {
    return part_of(pass, picks, width * pass->sharding->shape.experts_per_token);
}

static struct gather gather_activations(const struct pass *pass, bool with_shared) {
    const struct sharding *sharding = pass->sharding;
    const struct moe_scratch *scratch = &pass->scratch->moe;
    size_t bytes = dtype_bytes(pass->device->activation_type);
    struct split_output routed =
        split_columns(pass, part_of_picks(pass, scratch->activations, sharding->expert.total),
                      part_picks(pass).count, sharding->expert, bytes);
    struct split_output shared =
        split_columns(pass, part_of(pass, scratch->shared_activations, sharding->shared.total),
                      pass->rows, sharding->shared, bytes);
    return with_shared ? gather_both(pass, routed, shared) : gather_one(pass, routed);
}

static void combine_outputs(struct pass *pass, const struct mlp_weights *shared) {
    const struct sharding *sharding = pass->sharding;
    const struct moe_scratch *scratch = &pass->scratch->moe;
    struct gather output = gather_block_output(pass);
    if (shared)
        RUN_ORDERED(pass, pass->overlaps ? START_EARLY : START_BESIDE, false, gemm,
                    {product_of(&shared->down,
                                part_of(pass, scratch->shared_activations, sharding->shared.total),
                                output.mine[0])},
                    .m = pass->rows);
    int32_t first = part_picks(pass).first;
    RUN(pass, combine, .expert_outputs = scratch->expert_outputs, .places = scratch->places + first,
        .weights = scratch->weights + first, .sums = output.mine[0], .rows = pass->rows,
        .picks = sharding->shape.experts_per_token, .width = sharding->hidden.mine.count);
    prefetch(pass, pass->next_weights);
    all_gather(pass, &output);
}

struct sort_args sort_of_picks(const struct pass *pass) {
    const struct moe_scratch *scratch = &pass->scratch->moe;
    return (struct sort_args){.expert_ids = scratch->expert_ids,
                              .order = scratch->order,
                              .places = scratch->places,
                              .tiles = scratch->tiles,
                              .workspace = scratch->sort_workspace,
                              .picks = step_picks(pass),
                              .experts = pass->sharding->shape.experts,
                              .tile_rows = tile_rows(pass)};
}

void routed_experts(struct pass *pass, const struct mlp_weights *experts,
                    const struct mlp_weights *shared) {
    const struct sharding *sharding = pass->sharding;
    const struct moe_scratch *scratch = &pass->scratch->moe;
    while (next_part(pass)) {
        struct gather activations = gather_activations(pass, shared);
        run_experts(pass,
                    product_of(&experts->gate_up, pass->scratch->block_input, activations.mine[0]),
                    sharding->shape.experts_per_token);
        prefetch(pass,
                 (struct prefetch_args){{&experts->down},
                                        scratch->tiles,
                                        expert_tile_count(step_picks(pass), sharding->shape.experts,
                                                          tile_rows(pass))});
        all_gather(pass, &activations);
    }
    while (next_part(pass))
        run_experts(
            pass,
            product_of(&experts->down,
                       part_of_picks(pass, scratch->activations, sharding->expert.total),
                       part_of_picks(pass, scratch->expert_outputs, sharding->hidden.mine.count)),
            0);
    while (next_part(pass))
        combine_outputs(pass, shared);
}

void moe_block(struct pass *pass, const struct entrance *entrance,
               const struct moe_weights *weights) {
    const struct model_shape *shape = &pass->sharding->shape;
    const struct moe_scratch *scratch = &pass->scratch->moe;
    const struct sort_args sort = sort_of_picks(pass);
    while (next_part(pass)) {
        enter_block(pass, entrance);
        RUN(pass, gemm,
            {float_product_of(&weights->router, part_input(pass), scratch->logits),
             product_of(&weights->shared.gate_up, part_input(pass),
                        gather_activations(pass, true).mine[1])},
            .m = pass->rows, .swiglu_limit = shape->swiglu_limit);
        int32_t first = part_picks(pass).first;
        RUN(pass, route, .logits = scratch->logits, .bias = weights->router_bias,
            .expert_ids = scratch->expert_ids + first, .weights = scratch->weights + first,
            .rows = pass->rows, .experts = shape->experts, .picks = shape->experts_per_token,
            .scale = shape->routed_scale, .normalise = shape->normalise_routing,
            .sort = pass->overlaps ? (struct sort_args){0} : sort);
    }
    if (pass->overlaps)
        pass->device->ops->sort(pass->device, &sort);
    routed_experts(pass, &weights->experts, &weights->shared);
}
