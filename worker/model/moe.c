/* The MLP blocks. Each rank computes some outputs of every matrix, so no sum crosses ranks. */
#include "worker/model/blocks.h"

struct tensor dense_block(struct pass *pass, const struct mlp_weights *weights, struct tensor x) {
    x = all_gather(pass, input_for(pass, &weights->gate_up, x));
    struct tensor hidden = mlp_up(pass, weights, x);
    return to_row_owners(pass, gemm(pass, &weights->down, all_gather(pass, hidden)));
}

/* Says whether the shared expert starts from the routed experts' quantised input, so that only that
 * need cross the link. Two NVFP4 terms are fine enough to be quantised again, and MXFP8 is not. */
static bool shares_quantised_input(const struct moe_weights *weights) {
    const struct weight *routed = &weights->experts.gate_up, *shared = &weights->shared.gate_up;
    return takes_quantised(routed) && takes_quantised(shared) &&
           (routed->matrix.format == FORMAT_NVFP4 || shared->matrix.format != FORMAT_NVFP4);
}

/* Every rank routes every row. That shares a launch and its input with the shared expert, and costs
 * less than gathering the routes would. But where the input crosses the link quantised, the
 * router's logits come from the rows' owners. */
struct tensor moe_block(struct pass *pass, const struct moe_weights *weights, struct tensor x) {
    const struct mlp_weights *experts = &weights->experts, *shared = &weights->shared;
    bool shares_input = shares_quantised_input(weights);
    if (!shares_input || !can_gather_floats(pass->shape->experts))
        x = all_gather(pass, x);
    struct tensor input = input_for(pass, &experts->gate_up, x);
    struct tensor logits = gemm_f32(pass, &weights->router, x);
    input = all_gather(pass, input);
    struct tensor shared_hidden = mlp_up(pass, shared, shares_input ? input : x);
    struct routing routing =
        sort_picks(pass, route(pass, weights->router_bias, all_gather(pass, logits)));
    struct tensor hidden = experts_up(pass, experts, input, routing);
    all_gather_pair(pass, &hidden, &shared_hidden);
    struct tensor outputs = experts_down(pass, experts, hidden, routing);
    struct tensor shared_output = gemm(pass, &shared->down, shared_hidden);
    return to_row_owners(pass, combine(pass, outputs, routing, shared_output));
}
