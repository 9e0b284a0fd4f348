#include "worker/model/blocks.h"
#include "worker/model/indexer.h"
#include "worker/parallel/collectives.h"

void append_latents(struct pass *pass, const struct dsa_weights *weights,
                    const struct layer_cache *cache) {
    const struct dsa_scratch *scratch = &pass->scratch->dsa;
    const struct indexer_weights *indexer = &weights->indexer;
    const void *x = pass->scratch->block_input;
    RUN(pass, gemm,
        {product_of(&weights->query_a, x, scratch->low_queries),
         product_of(&weights->latent, x, scratch->latents),
         product_into(pass, &indexer->key, x, scratch->pool_inputs, 0, POOL_INPUT_WIDTH),
         product_into(pass, &indexer->gate, x, scratch->pool_inputs, INDEX_DIM, POOL_INPUT_WIDTH),
         float_product_of(&indexer->head_weights, x, scratch->head_weights)},
        .m = pass->rows);
    RUN(pass, kv_append, .batch = pass->step->batch, .low_queries = scratch->low_queries,
        .latents = scratch->latents, .pool_inputs = scratch->pool_inputs,
        .q_rank = pass->sharding->shape.q_rank, .weights = weights->norms,
        .norm_eps = pass->sharding->shape.norm_eps, .latent_cache = cache->latents,
        .index_key_cache = cache->pools, .slots = cache->slots,
        .slot_stride_bytes = pass->cache->slot_bytes);
}

static void project_each_head(struct pass *pass, const struct matrix *matrix, const void *input,
                              void *output) {
    int32_t heads = pass->sharding->dsa_heads.count;
    struct gemm_problem product = product_of(matrix, input, output);
    product.input_stride *= heads;
    product.group_outputs = matrix->n / heads;
    RUN_ORDERED(pass, START_EARLY, is_decode_step(pass), gemm, {product}, .m = pass->rows);
}

static void dsa_heads(struct pass *pass, const struct dsa_weights *weights,
                      const struct layer_cache *cache) {
    const struct sharding *sharding = pass->sharding;
    const struct dsa_scratch *scratch = &pass->scratch->dsa;
    RUN(pass, gemm,
        {product_of(&weights->query_b, part_of(pass, scratch->low_queries, sharding->shape.q_rank),
                    scratch->queries)},
        .m = pass->rows);
    project_each_head(pass, &weights->keys, scratch->queries, scratch->attended);
    struct batch part = pass->step->batch;
    part.places += pass->first_row;
    part.rows = pass->rows;
    RUN(pass, attention, .batch = part, .queries = scratch->attended,
        .picks = scratch->picks + (size_t)pass->first_row * sharding->k,
        .latent_cache = cache->latents, .workspace = scratch->attention_workspace,
        .heads = sharding->dsa_heads.count, .k = sharding->k);
    struct gather heads = gather_columns(pass, scratch->head_outputs, sharding->dsa_outputs);
    project_each_head(pass, &weights->values, scratch->attended, heads.mine[0]);
    PREFETCH(pass, &weights->output);
    all_gather(pass, &heads);
}

void dsa_block(struct pass *pass, const struct entrance *entrance,
               const struct dsa_weights *weights, const struct layer_cache *cache) {
    while (next_part(pass))
        enter_block(pass, entrance);
    append_latents(pass, weights, cache);
    pick_pools(pass, &weights->indexer, cache);
    while (next_part(pass))
        dsa_heads(pass, weights, cache);
    project_output(pass, &weights->output, pass->scratch->dsa.head_outputs);
}
