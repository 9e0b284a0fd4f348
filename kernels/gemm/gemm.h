/* Products of rows with weight matrices: output = input . matrix'. */
#ifndef KERNELS_GEMM_GEMM_H
#define KERNELS_GEMM_GEMM_H

#include "kernels/gemm/matrix.h"
#include "kernels/moe/sort.h"

enum { MAX_GEMM_PROBLEMS = 6 };

/* A gated matrix gives silu(min(gate, limit)) * clamp(up, -limit, limit). */
struct gemm_problem {
    const struct matrix *matrix; /* the struct is the host's; NULL ends the list */
    const void *input;
    int32_t input_stride;
    void *output;
    int32_t output_stride;
    /* The output is float32, of any width and stride; not for gated matrices or experts. Otherwise
     * `n` is a multiple of 8. */
    bool float_output;
    /* If not 0, each run of this many outputs (a multiple of 256) has inputs of its own, which
     * follow the last run's in the row: one matrix a head. */
    int32_t group_outputs;
};

/* The products share their rows, and none reads what another writes.
 *
 * Without `row_map`, output row r is made from input row r; with it, from row_map[r], divided by
 * `picks_per_input` if that is set. With `tiles`, which `sort` made of `picks` picks, the rows are
 * those from `first_row` on in its order, and each takes the matrix of its tile's expert.
 */
struct gemm_args {
    struct gemm_problem problems[MAX_GEMM_PROBLEMS];
    int32_t m;
    float swiglu_limit;
    const int32_t *row_map;
    const struct expert_tile *tiles; /* Early: unless there is a `row_map`. */
    int32_t picks, tile_rows, first_row, picks_per_input;
};

DECLARE_OPERATION(gemm);

#endif
