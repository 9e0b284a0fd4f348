#include "worker/model/indexer.h"

#include "worker/model/gather.h"

static int32_t score_stride(const struct step *step, struct slice rows) {
    int32_t most = 1;
    for (int32_t row = rows.first; row < rows.first + rows.count; row++)
        most = max_i32(most, step->host.ranges[row].count);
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
    size_t k = pass->share->k;
    RUN(pass, linear,
        {product_of(&weights->query,
                    element_at(pass->device, scratch->low_queries,
                               (size_t)rows.first * weights->query.inputs),
                    scratch->index_queries)},
        .rows = rows.count);
    int32_t stride = score_stride(pass->step, rows);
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
            .pool_cache = cache->pools, .scores = scratch->scores, .stride = stride);
        RUN(pass, select, .scores = scratch->scores, .ranges = ranges,
            .chosen = chosen_from(chosen, turn.first * k), .workspace = scratch->select_workspace,
            .rows = turn.count, .stride = stride, .k = (int32_t)k);
    }
}

/* All the picks are gathered as one long row. */
static void pick_by_rows(struct pass *pass, const struct indexer_weights *weights,
                         const struct layer_cache *cache) {
    const struct assignment *group = &pass->share->assignment;
    const int32_t *bounds = pass->step->row_bounds;
    struct split_output picks = {.whole = pass->scratch->dsa.picks, .rows = 1};
    for (int32_t rank = 0; rank <= group->ranks; rank++)
        picks.bounds[rank] = (size_t)bounds[rank] * pass->share->k * sizeof(int32_t);
    struct gather gather = gather_one(pass, picks);
    struct slice mine = {bounds[group->rank], bounds[group->rank + 1] - bounds[group->rank]};
    choose(pass, weights, cache, mine, (struct chosen){.picks = gather.mine[0]});
    all_gather(pass, &gather);
}

void pick_pools(struct pass *pass, const struct indexer_weights *weights,
                const struct layer_cache *cache) {
    if (!pass->step->selects)
        return;
    if (pass->step->index_split == INDEX_SPLIT_ROWS)
        pick_by_rows(pass, weights, cache);
    else
        choose(pass, weights, cache, (struct slice){0, pass->rows},
               (struct chosen){.picks = pass->scratch->dsa.picks});
}
