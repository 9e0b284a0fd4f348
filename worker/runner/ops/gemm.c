#include "worker/parallel/collectives.h"
#include "worker/runner/ops/exl3.h"
#include "worker/runner/ops/ops.h"

/* A rank computes all the outputs of the rows that it owns, and otherwise its shard of them. */
static const struct matrix *matrix_for(const struct weight *weight, struct tensor x) {
    return x.spread.by_owner && weight->outputs.granule ? &weight->whole : &weight->matrix;
}

static struct tensor new_output(struct pass *pass, const struct weight *weight, enum dtype type,
                                struct tensor like) {
    struct tensor output =
        new_rows_like(pass, like, type, columns_for(type, matrix_for(weight, like)->n));
    if (!like.spread.by_owner)
        output.spread = by_columns(type, weight->outputs, pass->list->ranks);
    return output;
}

static struct gemm_args *append_gemm(struct pass *pass, int32_t m) {
    return APPEND(pass, gemm, .m = m, .swiglu_limit = pass->shape->swiglu_limit);
}

static void set_problem(struct pass *pass, struct gemm_problem *problem,
                        const struct weight *weight, struct tensor x, unsigned x_access,
                        struct tensor output) {
    const struct matrix *matrix = matrix_for(weight, x);
    int32_t heads = values_in(x.type, x.columns) / matrix->k;
    INVARIANT(values_in(x.type, x.columns) == heads * matrix->k &&
              values_in(output.type, output.columns) == matrix->n);
    if (dtype_has_runs(output.type))
        op_list_last(pass->list)->args.gemm.run_type = output.type;
    /* Only a float32 output may have any N, which must be said even where activations are float32.
     */
    bool float_output = output.type == DTYPE_F32 &&
                        (output.type != pass->activation_type || output.columns % 8 != 0);
    *problem = (struct gemm_problem){.matrix = matrix,
                                     .input_stride = (int32_t)x.stride,
                                     .output_stride = (int32_t)output.stride,
                                     .float_output = float_output,
                                     .group_outputs = heads > 1 ? output.columns / heads : 0};
    INVARIANT(x.type == input_type(pass, weight));
    if (x.spread.kind == SPREAD_GATHERED) {
        struct gathered *shards = &op_list_last(pass->list)->args.gemm.input_shards;
        by_rows(pass, x, NULL, &shards->first_row);
        declare_gathered(pass, shards, x);
    } else {
        declare_strided(pass, &problem->input, x_access, x, x.type);
    }
    enum dtype plain_type = float_output ? DTYPE_F32 : pass->activation_type;
    declare_strided(pass, &problem->output, WRITES, output,
                    dtype_has_runs(output.type) ? output.type : plain_type);
}

/* Gives a free problem of the last operation, if that is a plain GEMM of this block and of as many
 * rows which does not make x; or else the first problem of a new GEMM. One that makes runs is
 * alone. */
static struct gemm_problem *problem_for(struct pass *pass, struct tensor x, struct tensor output) {
    struct op *last = op_list_last(pass->list);
    bool joins = last && last->kind == OP_gemm && last->block == pass->list->block &&
                 last->args.gemm.m == x.rows && last->args.gemm.picks_per_input == 0 &&
                 last->args.gemm.picks == 0 && last->args.gemm.input_shards.ranks == 0 &&
                 !dtype_has_runs(last->args.gemm.run_type) && !dtype_has_runs(output.type) &&
                 x.spread.kind != SPREAD_GATHERED &&
                 pass->list->storages[x.data.storage].writer != pass->list->op_count - 1;
    for (int32_t i = 0; joins && i < MAX_GEMM_PROBLEMS; i++)
        if (!last->args.gemm.problems[i].matrix)
            return &last->args.gemm.problems[i];
    struct gemm_args *args = append_gemm(pass, x.rows);
    if (x.rows == step_of(pass, x)->batch.rows)
        by_rows(pass, x, &args->m, NULL);
    return args->problems;
}

void gemm_into(struct pass *pass, const struct weight *weight, struct tensor x,
               struct tensor output) {
    INVARIANT(x.spread.kind != SPREAD_COLUMNS && values_in(x.type, x.columns) == weight->matrix.k);
    INVARIANT(output.rows == x.rows);
    if (output.columns == 0) /* No GEMM will run on this rank, to digest x. */
        x = assemble(pass, x);
    x = input_for(pass, weight, x);
    set_problem(pass, problem_for(pass, x, output), weight, x, READS, output);
}

struct tensor gemm(struct pass *pass, const struct weight *weight, struct tensor x) {
    struct tensor output = new_output(pass, weight, pass->activation_type, x);
    gemm_into(pass, weight, x, output);
    return output;
}

struct tensor gemm_f32(struct pass *pass, const struct weight *weight, struct tensor x) {
    struct tensor output = new_output(pass, weight, DTYPE_F32, x);
    gemm_into(pass, weight, x, output);
    return output;
}

struct tensor gemm_per_head(struct pass *pass, const struct weight *weight, struct tensor x) {
    struct tensor output = new_output(pass, weight, pass->activation_type, x);
    set_problem(pass, problem_for(pass, x, output), weight, x, READS, output);
    return output;
}

struct tensor gemm_of_rows(struct pass *pass, const struct weight *weight, struct tensor x,
                           const int32_t *rows, int32_t count) {
    struct tensor output = new_output(pass, weight, DTYPE_F32, (struct tensor){.rows = count});
    if (takes_quantised(weight)) {
        x = quantise(pass, input_type(pass, weight), x, rows, count);
        rows = NULL;
    }
    struct gemm_args *args = append_gemm(pass, count);
    args->row_map = rows;
    args->picks_per_input = 1;
    set_problem(pass, args->problems, weight, x, READS, output);
    return output;
}

/* Makes the output of a gate and up. With many rows, a block-scaled one quantises that itself. With
 * few, the tiles that it would need are too wide to fill a GPU, and the outputs stay in L2 for
 * `quantise`. Scratch is planned from the largest steps, so they take the room for that too. */
static struct tensor new_hidden(struct pass *pass, const struct mlp_weights *mlp,
                                struct tensor like, bool has_many_rows) {
    struct tensor plain = new_output(pass, &mlp->gate_up, pass->activation_type, like);
    if (has_many_rows && takes_quantised(&mlp->gate_up) && takes_quantised(&mlp->down))
        return new_output(pass, &mlp->gate_up, input_type(pass, &mlp->down), like);
    return plain;
}

struct tensor mlp_up(struct pass *pass, const struct mlp_weights *mlp, struct tensor x) {
    struct tensor hidden = new_hidden(pass, mlp, x, x.rows > MAX_DECODE_ROWS);
    gemm_into(pass, &mlp->gate_up, x, hidden);
    return input_for(pass, &mlp->down, hidden);
}

/* A microbatch of the experts is as many picks as its rows made, but taken in sorted order. So one
 * microbatch reads an expert's weights, unless that expert lies on a boundary. */
static struct gemm_args *append_experts(struct pass *pass, struct routing routing,
                                        unsigned tile_access) {
    struct gemm_args *args = append_gemm(pass, routing.order.rows);
    args->picks = routing.order.rows;
    args->tile_rows = routing.tile_rows;
    by_rows(pass, routing.order, &args->m, &args->first_row);
    declare_strided(pass, &args->tiles, tile_access | ALL_ROWS, routing.tiles, DTYPE_BYTE);
    return args;
}

struct tensor experts_up(struct pass *pass, const struct mlp_weights *experts, struct tensor x,
                         struct routing routing) {
    const struct weight *gate_up = &experts->gate_up;
    x = input_for(pass, gate_up, x);
    bool rotated = rotate_for_experts(pass, &gate_up->matrix, routing, &x);
    struct tensor hidden =
        new_hidden(pass, experts, routing.order, routing.tile_rows == WIDE_TILE_ROWS);
    struct gemm_args *args = append_experts(pass, routing, READS);
    args->picks_per_input = pass->shape->experts_per_token;
    args->rotated_input = rotated;
    args->rotate_for = hidden_is_rotated(experts, routing) ? &experts->down.matrix : NULL;
    args->rotate_from = gate_up->outputs.mine.first;
    declare(pass, &args->row_map, READS, routing.order, DTYPE_I32, 1);
    set_problem(pass, args->problems, gate_up, x, READS | ALL_ROWS, hidden);
    return input_for(pass, &experts->down, hidden);
}

struct tensor experts_down(struct pass *pass, const struct mlp_weights *experts,
                           struct tensor hidden, struct routing routing) {
    const struct weight *down = &experts->down;
    struct tensor outputs = new_output(pass, down, pass->activation_type, routing.order);
    struct gemm_args *args = append_experts(pass, routing, READS | EARLY);
    args->rotated_input = hidden_is_rotated(experts, routing);
    set_problem(pass, args->problems, down, hidden, READS, outputs);
    return outputs;
}
