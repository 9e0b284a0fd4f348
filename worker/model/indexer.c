#include "worker/model/indexer.h"

#include "worker/parallel/collectives.h"

_Static_assert((size_t)MAX_POOL_SPLIT_ROWS *MAX_RANKS *MAX_PICKS * sizeof(struct candidate) <=
                   SELECT_WORKSPACE_BYTES,
               "the gathered candidates are assembled in the select's workspace");

static int32_t score_stride(const struct pass *pass, struct slice rows) {
    if (is_decode_step(pass))
        return pass->step->score_stride;
    int32_t most = 1;
    for (int32_t row = rows.first; row < rows.first + rows.count; row++)
        most = max_i32(most, pass->step->host.ranges[row].count);
    return (int32_t)round_up(most, PAGE_POOLS);
}

static struct chosen chosen_from(struct chosen chosen, size_t place) {
    return (struct chosen){chosen.picks ? chosen.picks + place : NULL,
                           chosen.candidates ? chosen.candidates + place : NULL};
}

/* Scores each of these rows' range of pools and chooses from it, in equal turns that fit the
 * scratch. */
static void choose(struct pass *pass, const struct indexer_weights *weights,
                   const struct layer_cache *cache, struct slice rows, struct chosen chosen) {
    if (rows.count == 0)
        return;
    const struct dsa_scratch *scratch = &pass->scratch->dsa;
    size_t k = pass->sharding->k;
    RUN(pass, gemm,
        {product_of(
            &weights->query,
            element_at(pass->device, scratch->low_queries, (size_t)rows.first * weights->query.k),
            scratch->index_queries)},
        .m = rows.count);
    int32_t stride = score_stride(pass, rows);
    int32_t turns = ceil_div(rows.count, (int32_t)(scratch->score_capacity / stride));
    for (int32_t number = 0; number < turns; number++) {
        struct slice turn = slice_of(rows.count, 1, turns, number);
        size_t first_row = rows.first + turn.first;
        const struct pool_range *ranges = pass->step->device.ranges + first_row;
        RUN(pass, scores, .batch = pass->step->batch, .first_row = (int32_t)first_row,
            .rows = turn.count,
            .queries = element_at(pass->device, scratch->index_queries,
                                  (size_t)turn.first * INDEX_HEADS * INDEX_DIM),
            .head_weights = scratch->head_weights + first_row * INDEX_HEADS, .ranges = ranges,
            .index_key_cache = cache->pools, .scores = scratch->scores, .peaks = scratch->peaks,
            .stride = stride);
        RUN(pass, select, .scores = scratch->scores, .peaks = scratch->peaks, .ranges = ranges,
            .chosen = chosen_from(chosen, turn.first * k), .workspace = scratch->select_workspace,
            .rows = turn.count, .stride = stride, .k = (int32_t)k);
    }
}

/* All the picks are gathered as one long row. */
static struct gather gather_of_picks(const struct pass *pass) {
    struct split_output picks = {.whole = pass->scratch->dsa.picks, .rows = 1};
    for (int32_t rank = 0; rank <= pass->sharding->assignment.ranks; rank++)
        picks.bounds[rank] =
            (size_t)pass->step->row_bounds[rank] * pass->sharding->k * sizeof(int32_t);
    return gather_one(pass, picks);
}

/* A row's candidates come out side by side in rank order, which is pool order. */
static struct gather gather_of_candidates(const struct pass *pass) {
    int32_t k = pass->sharding->k;
    struct shard shard = {.total = pass->sharding->assignment.ranks * k, .granule = k};
    return gather_one(pass, split_columns(pass, pass->scratch->dsa.select_workspace, pass->rows,
                                          shard, sizeof(struct candidate)));
}

void exchange_choices(struct pass *pass) {
    const struct dsa_scratch *scratch = &pass->scratch->dsa;
    bool by_rows = pass->step->index_split == INDEX_SPLIT_ROWS;
    struct gather gather = by_rows ? gather_of_picks(pass) : gather_of_candidates(pass);
    all_gather(pass, &gather);
    if (!by_rows)
        RUN(pass, merge, .candidates = scratch->select_workspace, .chosen.picks = scratch->picks,
            .rows = pass->rows, .k = pass->sharding->k,
            .count = pass->sharding->assignment.ranks * pass->sharding->k);
}

void pick_pools(struct pass *pass, const struct indexer_weights *weights,
                const struct layer_cache *cache) {
    if (!pass->step->selects)
        return;
    struct slice all = {0, pass->rows};
    const int32_t *mine = &pass->step->row_bounds[pass->sharding->assignment.rank];
    switch (pass->step->index_split) {
    case INDEX_SPLIT_NONE:
        choose(pass, weights, cache, all, (struct chosen){.picks = pass->scratch->dsa.picks});
        return;
    case INDEX_SPLIT_ROWS:
        choose(pass, weights, cache, (struct slice){mine[0], mine[1] - mine[0]},
               (struct chosen){.picks = gather_of_picks(pass).mine[0]});
        break;
    case INDEX_SPLIT_POOLS:
        choose(pass, weights, cache, all,
               (struct chosen){.candidates = gather_of_candidates(pass).mine[0]});
        break;
    }
    exchange_choices(pass);
}
