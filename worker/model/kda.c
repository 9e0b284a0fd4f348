/* Kimi delta attention: linear attention with a recurrent state. Each rank runs its own heads. */
#include "worker/model/blocks.h"

struct tensor kda_block(struct pass *pass, const struct kda_weights *weights, int32_t layer,
                        struct tensor x) {
    struct slice heads = pass->sharding->kda_heads;
    int32_t width = heads.count * KDA_DIM;
    x = all_gather(pass, x);
    struct tensor inputs = new_activations(pass, x, DELTA_INPUTS * width);
    gemm_into(pass, &weights->q, x, column_range(inputs, DELTA_Q * width, width));
    gemm_into(pass, &weights->k, x, column_range(inputs, DELTA_K * width, width));
    gemm_into(pass, &weights->v, x, column_range(inputs, DELTA_V * width, width));
    struct tensor low_forget = gemm(pass, &weights->forget_a, x);
    struct tensor low_gate = gemm(pass, &weights->gate_a, x);
    struct tensor betas = column_range(gemm_f32(pass, &weights->beta, x), heads.first, heads.count);

    gemm_into(pass, &weights->forget_b, low_forget,
              column_range(inputs, DELTA_FORGET * width, width));
    struct tensor gate = gemm(pass, &weights->gate_b, low_gate);

    struct tensor attended = delta_rule(pass, &weights->delta, layer, inputs, betas, gate);
    return project_heads(pass, &weights->output, attended);
}
