/* A GEMM computes output[M][N] = input[M][K] times the transpose of matrix[N][K], with float32
 * sums. One call takes several problems with the same M, and can be a grouped GEMM over experts. */
#ifndef KERNELS_GEMM_GEMM_H
#define KERNELS_GEMM_GEMM_H

#include "kernels/gemm/matrix.h"
#include "kernels/moe/sort.h"
#include "kernels/rowwise/assemble.h"
#include "kernels/rowwise/quantise.h"

enum { MAX_GEMM_PROBLEMS = 6 };

/* A gated matrix gives silu(min(gate, limit)) * clamp(up, -limit, limit). */
struct gemm_problem {
    const struct matrix *matrix; /* The struct is the host's. NULL ends the list. */
    const void *input;
    int32_t input_stride;
    void *output;
    int32_t output_stride;
    /* With this set the output is float32, of any N and stride, which gated matrices and experts
     * do not allow. Otherwise N is a multiple of 8. */
    bool float_output;
    /* If this is not 0, the problem is a batch of one matrix a head. Each run of this many
     * outputs (a multiple of 256) then has K inputs of its own, which follow the last run's in
     * the row. */
    int32_t group_outputs;
};

/* No problem may read what another writes.
 *
 * Without `row_map`, output row r is made from input row r. With it, the input row is
 * row_map[r], divided by `picks_per_input` if that is set.
 *
 * With `tiles`, the call is a grouped GEMM. `sort` made the tiles from `picks` picks and
 * `tile_rows`. The M rows are those from `first_row` on in the sort's order, and each takes the
 * matrix of its tile's expert.
 *
 * With `input_shards`, the input is read where a gather left it, and the problem's own `input` is
 * ignored. Row r of the shards, side by side, makes output row r, whatever `first_row` is. The call
 * then has one problem, no `row_map` and no `group_outputs`. A shard's width is a multiple of 16
 * columns, and may be 0. If the shards have a digest, and N is not 0, the call adds to it what
 * `assemble` would.
 *
 * A matrix with `quantised_inputs` takes rows that `quantise` made. Their stride counts bytes, a
 * shard of them is whole runs, and their problem has no `group_outputs`. If such a matrix is gated,
 * and `run_type` has runs, then the output is in those runs, and its stride counts bytes too. The
 * call then has one problem, whose N is whole runs. A thread block must hold a whole run, so with
 * few rows it is faster to leave the work to `quantise`.
 *
 * EXL3 experts can have their inputs rotated ahead, which is faster and changes no bit. Such a call
 * has one problem, and tiles of WIDE_TILE_ROWS. With `rotated_input`, its input came from
 * `exl3_rotate`, or from a call whose `rotate_for` was this call's matrix. With `rotate_for`, the
 * problem is gated, and its outputs are columns from `rotate_from` on (a multiple of EXL3_RUN) of
 * that ungated matrix's input. Each row is left rotated for its own expert. */
struct gemm_args {
    struct gemm_problem problems[MAX_GEMM_PROBLEMS];
    int32_t m;
    float swiglu_limit;
    const int32_t *row_map;
    const struct expert_tile *tiles; /* Early: unless there is a `row_map`. */
    int32_t picks, tile_rows, first_row, picks_per_input;
    struct gathered input_shards; /* The call has none if `ranks` is 0. */
    bool rotated_input;
    const struct matrix *rotate_for; /* The struct is the host's. */
    int32_t rotate_from;
    enum dtype run_type;
};

#endif
