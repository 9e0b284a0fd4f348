/* The operations of the forward pass. Each function takes tensors, appends a kernel to the pass's
 * list with what it reads and writes, and gives the tensor that will hold the result. The kernels'
 * headers give the arithmetic. */
#ifndef WORKER_RUNNER_OPS_OPS_H
#define WORKER_RUNNER_OPS_OPS_H

#include "worker/runner/pass.h"

static inline bool takes_quantised(const struct weight *weight) {
    return weight->matrix.quantised_inputs;
}

/* Gives the type of the rows that the weight's GEMMs take. */
enum dtype input_type(const struct pass *pass, const struct weight *weight);

/* Gives x in that type, which may be x itself. A GEMM does this for itself, so it is for a tensor
 * that is about to be gathered, or that several GEMMs share. */
struct tensor input_for(struct pass *pass, const struct weight *weight, struct tensor x);

/* Row r of the result is made from row `row_map[r]` of x, or from row r if there is no map. */
struct tensor quantise(struct pass *pass, enum dtype type, struct tensor x, const int32_t *row_map,
                       int32_t rows);

/* GEMMs compute x times the transposed weight, or its SwiGLU if the weight is gated. The result is
 * spread as the weight's outputs are, unless x has only this rank's rows, which get all outputs.
 * Consecutive GEMMs that are independent share one launch. */
struct tensor gemm(struct pass *pass, const struct weight *weight, struct tensor x);
struct tensor gemm_f32(struct pass *pass, const struct weight *weight, struct tensor x);
void gemm_into(struct pass *pass, const struct weight *weight, struct tensor x,
               struct tensor output);

/* x has the columns of this rank's heads, and the weight has a matrix for each of them. */
struct tensor gemm_per_head(struct pass *pass, const struct weight *weight, struct tensor x);

/* Row r of the float32 result is made from row `rows[r]` of x. `rows` is in device memory. */
struct tensor gemm_of_rows(struct pass *pass, const struct weight *weight, struct tensor x,
                           const int32_t *rows, int32_t count);

/* Applies an MLP's gate and up, and gives the result in the type that its down projection takes. */
struct tensor mlp_up(struct pass *pass, const struct mlp_weights *mlp, struct tensor x);

/* A pick is one row's choice of one expert. The experts' tensors have a row for each pick, sorted
 * by expert. */
struct routing {
    struct tensor expert_ids, weights;  /* [rows][experts_per_token] */
    struct tensor order, places, tiles; /* sort_picks() adds these. */
    int32_t tile_rows;
};

struct routing route(struct pass *pass, const float *bias, struct tensor logits);
struct routing sort_picks(struct pass *pass, struct routing routing);

/* Only experts_down() can read what experts_up() gives, since it may be in a form of theirs. */
struct tensor experts_up(struct pass *pass, const struct mlp_weights *experts, struct tensor x,
                         struct routing routing);
struct tensor experts_down(struct pass *pass, const struct mlp_weights *experts,
                           struct tensor hidden, struct routing routing);

/* Adds each row's weighted expert outputs to `sums`, in place. */
struct tensor combine(struct pass *pass, struct tensor outputs, struct routing routing,
                      struct tensor sums);

/* `inputs` has q, k, v and the forget gate of this rank's heads side by side. The result is
 * already in MXFP8, if o_proj takes that. */
struct tensor delta_rule(struct pass *pass, const struct kda_weights *weights, int32_t layer,
                         struct tensor inputs, struct tensor betas, struct tensor output_gate);

/* Adds all the step's rows to a layer's KV cache, from each one's latent, index key and gate side
 * by side. Also normalises `low_queries` in place, which may have only this rank's rows, or be
 * NULL. */
void kv_append(struct pass *pass, const struct kv_append_weights *weights, int32_t layer,
               const struct tensor *low_queries, struct tensor inputs);

/* Finds the best of this rank's pools for the step's rows from `first_row` on. `chosen` is int32,
 * with k columns to get picks, or with 2k to get candidates. */
void index_top_k(struct pass *pass, int32_t layer, struct tensor queries,
                 struct tensor head_weights, int32_t first_row, struct tensor chosen);

/* Gives each row's picks, from all the ranks' candidates side by side. */
struct tensor merge_candidates(struct pass *pass, struct tensor candidates);

/* The results replace the queries. `picks` has no rows if no row of the step selects. */
struct tensor sparse_mla(struct pass *pass, int32_t layer, struct tensor queries,
                         struct tensor picks);

/* The trunk's residual streams, and how the running block's output is to enter them. */
struct residual {
    struct tensor streams, merges;
    bool begun;
};

/* The streams have the rows of `like`. */
struct residual new_residual(struct pass *pass, struct tensor like);

/* Takes the last block's output into the streams, and gives the next block's normalised input.
 * After the last block, `weights` is NULL. */
struct tensor mhc(struct pass *pass, const struct mhc_weights *weights, const float *norm,
                  struct residual *residual, struct tensor output);

/* All but `x` and `output` are optional. The row maps are in device memory. */
struct norm {
    const float *weight;
    struct tensor x, output;
    const struct tensor *addend, *sum; /* x plus the addend is normalised, and kept as the sum. */
    const int32_t *x_rows, *output_rows;
    bool zeroes_position_0; /* A sequence's first row reads zeros in place of x. */
};

struct tensor rms_norm(struct pass *pass, struct norm norm);

/* Gives this rank's columns of the tokens' embeddings. `tokens` is in device memory. */
struct tensor embed(struct pass *pass, const int32_t *tokens);

/* Chooses the step's outputs from number `first` on. sample_args describes the two arrays. */
void sample(struct pass *pass, struct tensor logits, int32_t first, const int32_t *row_inputs,
            int32_t *row_tokens);

#endif
