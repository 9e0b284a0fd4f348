#include <sys/param.h>

#include "worker/parallel/collectives.h"
#include "worker/runner/ops/ops.h"

/* Rows are scored in as many turns as keep their scores within this, at any position. */
enum { MAX_SCORES = (384 << 20) / sizeof(float) };

/* A decode step's stride may not depend on its positions, since it is replayed as a graph. */
static int32_t score_stride(const struct step *step, int32_t first_row, int32_t rows) {
    if (is_decode_step(step) || !step->host.ranges)
        return step->score_stride;
    int32_t most = 1;
    for (int32_t row = first_row; row < first_row + rows; row++)
        most = max_i32(most, step->host.ranges[row].count);
    return (int32_t)round_up(most, PAGE_POOLS);
}

static void declare_chosen(struct pass *pass, struct chosen *field, struct tensor chosen) {
    int32_t k = pass->sharding->k;
    if (chosen.columns == k)
        declare(pass, &field->picks, WRITES, chosen, DTYPE_I32, k);
    else
        declare(pass, &field->candidates, WRITES, chosen, DTYPE_I32, 2 * k);
}

void index_top_k(struct pass *pass, int32_t layer, struct tensor queries,
                 struct tensor head_weights, int32_t first_row, struct tensor chosen) {
    const struct step *step = step_of(pass, queries);
    int32_t rows = queries.rows, stride = score_stride(step, first_row, rows);
    int32_t capacity = (int32_t)MIN((int64_t)rows * stride, MAX_SCORES);
    struct tensor scores = new_tensor(pass, DTYPE_F32, 1, capacity);
    struct tensor peaks = new_tensor(pass, DTYPE_F32, 1, capacity / PEAK_POOLS);
    struct tensor workspace = new_tensor(pass, DTYPE_BYTE, 1, SELECT_WORKSPACE_BYTES);
    int32_t turns = ceil_div(rows, MAX_SCORES / stride);
    for (int32_t number = 0; number < turns; number++) {
        struct slice turn = slice_of(rows, 1, turns, number);
        const struct pool_range *ranges = step->device.ranges + first_row + turn.first;
        struct scores_args *scoring =
            APPEND(pass, scores, .batch = step->batch, .first_row = first_row + turn.first,
                   .rows = turn.count, .ranges = ranges, .stride = stride);
        declare(pass, &scoring->queries, READS, row_range(queries, turn.first, turn.count),
                pass->activation_type, INDEX_HEADS * INDEX_DIM);
        declare(pass, &scoring->head_weights, READS,
                row_range(head_weights, turn.first, turn.count), DTYPE_F32, INDEX_HEADS);
        declare_cache(pass, &scoring->index_key_cache, READS, layer, INDEX_KEYS);
        declare_strided(pass, &scoring->scores, WRITES, scores, DTYPE_F32);
        declare_strided(pass, &scoring->peaks, WRITES, peaks, DTYPE_F32);

        struct select_args *selecting = APPEND(pass, select, .ranges = ranges, .rows = turn.count,
                                               .stride = stride, .k = pass->sharding->k);
        declare_strided(pass, &selecting->scores, READS, scores, DTYPE_F32);
        declare_strided(pass, &selecting->peaks, READS, peaks, DTYPE_F32);
        declare_strided(pass, &selecting->workspace, WRITES, workspace, DTYPE_BYTE);
        declare_chosen(pass, &selecting->chosen, row_range(chosen, turn.first, turn.count));
    }
}

struct tensor merge_candidates(struct pass *pass, struct tensor candidates) {
    struct tensor picks = new_tensor(pass, DTYPE_I32, candidates.rows, pass->sharding->k);
    struct merge_args *args = APPEND(pass, merge, .rows = picks.rows, .k = picks.columns);
    declare_gathered(pass, &args->candidates, candidates);
    declare_chosen(pass, &args->chosen, picks);
    return picks;
}
