#include "worker/model/blocks.h"
#include "worker/parallel/collectives.h"

static void project_kda_inputs(struct pass *pass, const struct kda_weights *weights) {
    const struct kda_scratch *scratch = &pass->scratch->kda;
    const void *x = part_input(pass);
    int32_t channels = weights->q.n, stride = DELTA_INPUTS * channels;
    void *forget = scratch->low_ranks;
    void *gate = element_at(pass->device, forget, (size_t)pass->rows * KDA_DIM);
    RUN(pass, gemm,
        {product_into(pass, &weights->q, x, scratch->inputs, DELTA_Q * channels, stride),
         product_into(pass, &weights->k, x, scratch->inputs, DELTA_K * channels, stride),
         product_into(pass, &weights->v, x, scratch->inputs, DELTA_V * channels, stride),
         product_of(&weights->forget_a, x, forget), product_of(&weights->gate_a, x, gate),
         float_product_of(&weights->beta, x, scratch->betas)},
        .m = pass->rows);
    RUN_ORDERED(pass, START_EARLY, is_decode_step(pass), gemm,
                {product_into(pass, &weights->forget_b, forget, scratch->inputs,
                              DELTA_FORGET * channels, stride),
                 product_of(&weights->gate_b, gate, scratch->output_gate)},
                .m = pass->rows);
}

static void kda_heads(struct pass *pass, const struct kda_weights *weights,
                      const struct layer_cache *cache) {
    const struct sharding *sharding = pass->sharding;
    const struct kda_scratch *scratch = &pass->scratch->kda;
    project_kda_inputs(pass, weights);
    struct gather heads = gather_columns(pass, scratch->head_outputs, sharding->kda_outputs);
    RUN(pass, delta, .batch = pass->step->batch, .first_row = pass->first_row, .rows = pass->rows,
        .inputs = scratch->inputs, .output_gate = scratch->output_gate,
        .betas = scratch->betas + sharding->kda_heads.first,
        .beta_stride = sharding->shape.kda_heads, .heads = sharding->kda_heads.count,
        .key_heads = sharding->kda_heads.count, .weights = weights->delta,
        .gate_lower_bound = sharding->shape.gate_lower_bound, .norm_eps = sharding->shape.norm_eps,
        .slots = cache->slots, .slot_stride_bytes = pass->cache->slot_bytes,
        .output = heads.mine[0]);
    PREFETCH(pass, &weights->output);
    all_gather(pass, &heads);
}

void kda_block(struct pass *pass, const struct entrance *entrance,
               const struct kda_weights *weights, const struct layer_cache *cache) {
    while (next_part(pass)) {
        enter_block(pass, entrance);
        kda_heads(pass, weights, cache);
    }
    project_output(pass, &weights->output, pass->scratch->kda.head_outputs);
}
