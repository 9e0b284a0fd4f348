/* Kimi delta attention: linear attention with a recurrent state. Each rank runs its own heads. */
#include "worker/model/blocks.h"

static bool share_quantised_input(const struct kda_weights *weights) {
    enum matrix_format format = weights->q.matrix.format;
    return takes_quantised(&weights->q) && weights->k.matrix.format == format &&
           weights->v.matrix.format == format;
}

/* Where the input crosses the link quantised, the rows' owners run the small projections that need
 * it unquantised, and those results cross too. They come first, while x is still in L2. */
struct tensor kda_block(struct pass *pass, const struct kda_weights *weights, int32_t layer,
                        struct tensor x) {
    struct slice heads = pass->sharding->kda_heads;
    int32_t width = heads.count * KDA_DIM;
    bool shares_input = share_quantised_input(weights);
    if (!shares_input || !can_gather_floats(pass->shape->kda_heads))
        x = all_gather(pass, x);
    struct tensor input = shares_input ? input_for(pass, &weights->q, x) : x;
    struct tensor low_forget = gemm(pass, &weights->forget_a, x);
    struct tensor low_gate = gemm(pass, &weights->gate_a, x);
    struct tensor betas = gemm_f32(pass, &weights->beta, x);
    input = all_gather(pass, input);
    struct tensor inputs = new_activations(pass, input, DELTA_INPUTS * width);
    gemm_into(pass, &weights->q, input, column_range(inputs, DELTA_Q * width, width));
    gemm_into(pass, &weights->k, input, column_range(inputs, DELTA_K * width, width));
    gemm_into(pass, &weights->v, input, column_range(inputs, DELTA_V * width, width));
    low_forget = all_gather(pass, low_forget);
    low_gate = all_gather(pass, low_gate);
    betas = column_range(all_gather(pass, betas), heads.first, heads.count);

    gemm_into(pass, &weights->forget_b, low_forget,
              column_range(inputs, DELTA_FORGET * width, width));
    struct tensor gate = gemm(pass, &weights->gate_b, low_gate);

    struct tensor attended = delta_rule(pass, weights, layer, inputs, betas, gate);
    return project_heads(pass, &weights->output, attended);
}
