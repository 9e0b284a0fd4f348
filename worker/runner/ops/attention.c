#include "worker/runner/ops/ops.h"

struct tensor delta_rule(struct pass *pass, const struct kda_weights *weights, int32_t layer,
                         struct tensor inputs, struct tensor betas, struct tensor output_gate) {
    bool mxfp8_output = input_type(pass, &weights->output) == DTYPE_MXFP8;
    enum dtype type = pass->activation_type, output_type = mxfp8_output ? DTYPE_MXFP8 : type;
    struct tensor output = new_shard(pass, output_type, inputs.rows, pass->sharding->kda_outputs);
    struct delta_args *args =
        APPEND(pass, delta, .batch = pass->step->batch, .rows = inputs.rows,
               .beta_stride = (int32_t)betas.stride, .heads = betas.columns,
               .key_heads = betas.columns, .weights = weights->delta, .mxfp8_output = mxfp8_output,
               .gate_lower_bound = pass->shape->gate_lower_bound, .norm_eps = pass->shape->norm_eps,
               .slot_stride_bytes = pass->cache->slot_bytes);
    by_rows(pass, inputs, &args->rows, &args->first_row);
    declare(pass, &args->inputs, READS, inputs, type, delta_width(args));
    declare_strided(pass, &args->betas, READS, betas, DTYPE_F32);
    declare(pass, &args->output_gate, READS, output_gate, type, args->heads * KDA_DIM);
    declare_cache(pass, &args->slots, UPDATES | EARLY, layer, KDA_STATES);
    declare(pass, &args->output, WRITES, output, output_type,
            columns_for(output_type, args->heads * KDA_DIM));
    return output;
}

static enum latent_format declare_latents(struct pass *pass, const void *field, unsigned access,
                                          int32_t layer) {
    enum cache_kind kind = latent_kind(pass->cache, layer);
    declare_cache(pass, field, access, layer, kind);
    return kind == FP8_LATENTS ? LATENTS_FP8 : LATENTS_PLAIN;
}

void kv_append(struct pass *pass, const struct kv_append_weights *weights, int32_t layer,
               const struct tensor *low_queries, struct tensor inputs) {
    enum dtype type = pass->activation_type;
    struct kv_append_args *args =
        APPEND(pass, kv_append, .batch = pass->step->batch, .q_rank = pass->shape->q_rank,
               .query_rows = low_queries ? low_queries->rows : 0,
               .input_stride = (int32_t)inputs.stride, .weights = *weights,
               .norm_eps = pass->shape->norm_eps, .slot_stride_bytes = pass->cache->slot_bytes);
    if (low_queries)
        declare(pass, &args->low_queries, UPDATES, *low_queries, type, args->q_rank);
    declare_strided(pass, &args->latents, READS, column_range(inputs, 0, LATENT_DIM), type);
    declare_strided(pass, &args->pool_inputs, READS,
                    column_range(inputs, LATENT_DIM, POOL_INPUT_WIDTH), type);
    args->latent_format = declare_latents(pass, &args->latent_cache, UPDATES, layer);
    declare_cache(pass, &args->index_key_cache, UPDATES, layer, INDEX_KEYS);
    declare_cache(pass, &args->slots, UPDATES, layer, POOL_TAILS);
}

struct tensor sparse_mla(struct pass *pass, int32_t layer, struct tensor queries,
                         struct tensor picks) {
    struct attention_args *args =
        APPEND(pass, attention, .batch = step_of(pass, queries)->batch,
               .heads = queries.columns / LATENT_DIM, .k = pass->sharding->k);
    by_rows(pass, queries, &args->batch.rows, NULL);
    declare_places(pass, &args->batch.places, queries);
    declare(pass, &args->queries, UPDATES, queries, pass->activation_type,
            args->heads * LATENT_DIM);
    if (step_of(pass, queries)->selects)
        declare(pass, &args->picks, READS, picks, DTYPE_I32, args->k);
    args->latent_format = declare_latents(pass, &args->latent_cache, READS, layer);
    declare_workspace(pass, &args->workspace, ATTENTION_WORKSPACE_BYTES);
    return queries;
}
