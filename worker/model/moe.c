/* The MLP blocks. Each rank computes some outputs of every matrix, so no sum crosses ranks. */
#include "worker/model/blocks.h"

struct tensor dense_block(struct pass *pass, const struct mlp_weights *weights, struct tensor x) {
    struct tensor hidden = gemm(pass, &weights->gate_up, all_gather(pass, x));
    return to_row_owners(pass, gemm(pass, &weights->down, all_gather(pass, hidden)));
}

/* Every rank routes every row. That shares a launch and its input with the shared expert, and costs
 * less than gathering the routes would. */
struct tensor moe_block(struct pass *pass, const struct moe_weights *weights, struct tensor x) {
    x = all_gather(pass, x);
    struct tensor logits = gemm_f32(pass, &weights->router, x);
    struct tensor shared_hidden = gemm(pass, &weights->shared.gate_up, x);
    struct routing routing = sort_picks(pass, route(pass, weights->router_bias, logits));
    struct tensor hidden = experts_up(pass, &weights->experts, x, routing);
    all_gather_pair(pass, &hidden, &shared_hidden);
    struct tensor outputs = experts_down(pass, &weights->experts, hidden, routing);
    struct tensor shared_output = gemm(pass, &weights->shared.down, shared_hidden);
    return to_row_owners(pass, combine(pass, outputs, routing, shared_output));
}
