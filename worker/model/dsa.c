/* DeepSeek sparse attention: MLA over the pools of tokens that an indexer picks for each row. Every
 * rank has the whole KV cache. It runs all the heads of the rows that it owns where it can, so that
 * each row's picks are read once, and otherwise its own heads of all the rows. */
#include "worker/model/blocks.h"

void fill_kv_cache(struct pass *pass, const struct dsa_weights *weights, int32_t layer,
                   struct tensor x, const struct tensor *low_queries) {
    const struct indexer_weights *indexer = &weights->indexer;
    struct tensor inputs = new_activations(pass, x, LATENT_DIM + POOL_INPUT_WIDTH);
    gemm_into(pass, &weights->latent, x, column_range(inputs, 0, LATENT_DIM));
    gemm_into(pass, &indexer->key, x, column_range(inputs, LATENT_DIM, INDEX_DIM));
    gemm_into(pass, &indexer->gate, x, column_range(inputs, LATENT_DIM + INDEX_DIM, INDEX_DIM));
    kv_append(pass, &weights->norms, layer, low_queries, all_gather(pass, inputs));
}

struct tensor choose_pools(struct pass *pass, const struct indexer_weights *weights, int32_t layer,
                           struct dsa_queries queries) {
    const struct step *step = step_of(pass, queries.low_rank);
    int32_t k = pass->sharding->k, rank = pass->list->rank, first = 0, rows = step->batch.rows;
    struct spread spread = queries.low_rank.spread;
    if (step->index_split == INDEX_SPLIT_ROWS) {
        spread.kind = SPREAD_ROWS;
        memcpy(spread.bounds, step->row_bounds, sizeof spread.bounds);
        first = spread.bounds[rank];
        rows = spread.bounds[rank + 1] - first;
    } else if (step->index_split == INDEX_SPLIT_POOLS) {
        /* A row's candidates are gathered side by side in rank order, which is pool order. */
        spread = by_columns(DTYPE_I32,
                            (struct shard){.total = 2 * k * pass->list->ranks, .granule = 2 * k},
                            pass->list->ranks);
    }
    struct tensor chosen =
        new_tensor(pass, DTYPE_I32, rows, spread.kind == SPREAD_COLUMNS ? 2 * k : k);
    chosen.spread = spread;
    index_top_k(pass, layer, gemm(pass, &weights->query, row_range(queries.low_rank, first, rows)),
                row_range(queries.head_weights, first, rows), first, chosen);
    return chosen;
}

struct tensor exchange_choices(struct pass *pass, struct tensor chosen) {
    if (chosen.spread.kind == SPREAD_COLUMNS)
        return merge_candidates(pass, all_gather(pass, chosen));
    return chosen.spread.kind == SPREAD_ROWS ? all_gather(pass, chosen) : chosen;
}

struct tensor dsa_block(struct pass *pass, const struct dsa_weights *weights, int32_t layer,
                        struct tensor x) {
    if (!owners_attend(pass))
        x = all_gather(pass, x);
    struct dsa_queries low;
    low.low_rank = gemm(pass, &weights->query_a, x);
    low.head_weights = gemm_f32(pass, &weights->indexer.head_weights, x);
    fill_kv_cache(pass, weights, layer, x, &low.low_rank);
    /* The queries come before the indexer, so that their keys can run beside its select. */
    struct tensor queries = gemm(pass, &weights->query_b, low.low_rank);
    struct tensor picks = {0};
    if (step_of(pass, x)->selects)
        picks = exchange_choices(pass, choose_pools(pass, &weights->indexer, layer, low));

    /* The heads' key matrices are absorbed into the queries, so attention works on the latents. */
    queries = gemm_per_head(pass, &weights->keys, queries);
    struct tensor attended = sparse_mla(pass, layer, queries, picks);
    attended = gemm_per_head(pass, &weights->values, attended);
    return project_heads(pass, &weights->output, attended);
}
