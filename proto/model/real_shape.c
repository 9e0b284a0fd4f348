#include "proto/model/real_shape.h"

struct model_shape real_shape(int32_t layers, int32_t dense_layers) {
    struct model_shape shape = {.hidden = 4096,
                                .vocabulary = 154880,
                                .layers = layers,
                                .max_positions = 1 << 20,
                                .kda_heads = 64,
                                .dsa_heads = 64,
                                .q_rank = 1536,
                                .index_topk = 2048,
                                .dense_width = 12288,
                                .expert_width = 2048,
                                .shared_width = 2048,
                                .experts = 288,
                                .experts_per_token = 8,
                                .sinkhorn_rounds = 20,
                                .norm_eps = 1e-5F,
                                .hc_eps = 1e-6F,
                                .gate_lower_bound = -5,
                                .swiglu_limit = 10,
                                .routed_scale = 2.5F,
                                .normalise_routing = true,
                                .vision = {.depth = 24,
                                           .heads = 16,
                                           .width = 1024,
                                           .mlp_width = 4096,
                                           .merger_width = 10240,
                                           .output_width = 4096,
                                           .norm_eps = 1e-5F,
                                           .swiglu_limit = 10}};
    for (int32_t i = 0; i < layers; i++) {
        shape.attention[i] = i % 4 == 3 ? ATTENTION_DSA : ATTENTION_KDA;
        shape.mlp[i] = i < dense_layers ? MLP_DENSE : MLP_MOE;
    }
    return shape;
}

bool shape_is_real(const struct model_shape *shape) {
    struct model_shape real = real_shape(REAL_LAYERS, REAL_DENSE_LAYERS);
    real.vision = shape->vision;
    return shape_fingerprint(&real) == shape_fingerprint(shape);
}
