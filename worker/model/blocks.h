/* A layer is an attention block and an MLP block. Each takes its normalised input on the ranks that
 * own the rows, and gives its output there, as to_row_owners() does: moved, and never summed.
 * `layer` is the index under which
 * a block keeps its caches. */
#ifndef WORKER_MODEL_BLOCKS_H
#define WORKER_MODEL_BLOCKS_H

#include "worker/parallel/collectives.h"
#include "worker/runner/ops/ops.h"

/* Says whether the owners of the rows have the whole matrices to run attention's last steps. */
static inline bool owners_attend(const struct pass *pass) {
    return pass->step->owned && pass->sharding->whole_attention;
}

/* Applies o_proj to the attention heads' outputs. */
static inline struct tensor project_heads(struct pass *pass, const struct weight *o_proj,
                                          struct tensor heads) {
    heads = input_for(pass, o_proj, heads);
    if (owners_attend(pass))
        return gemm(pass, o_proj, to_row_owners(pass, heads));
    return to_row_owners(pass, gemm(pass, o_proj, all_gather(pass, heads)));
}

struct tensor kda_block(struct pass *pass, const struct kda_weights *weights, int32_t layer,
                        struct tensor x);
struct tensor dsa_block(struct pass *pass, const struct dsa_weights *weights, int32_t layer,
                        struct tensor x);
struct tensor dense_block(struct pass *pass, const struct mlp_weights *weights, struct tensor x);
struct tensor moe_block(struct pass *pass, const struct moe_weights *weights, struct tensor x);

/* What the indexer and the attention need of a row, besides the KV cache. */
struct dsa_queries {
    struct tensor low_rank, head_weights;
};

/* The first part of dsa_block(): adds the rows to the layer's KV cache, and normalises their
 * low-rank queries unless those are NULL. */
void fill_kv_cache(struct pass *pass, const struct dsa_weights *weights, int32_t layer,
                   struct tensor x, const struct tensor *low_queries);

/* The indexer is the second part. It does this rank's share of the choosing, as the step's
 * index_split says, and then gives every rank each row's picks. */
struct tensor choose_pools(struct pass *pass, const struct indexer_weights *weights, int32_t layer,
                           struct dsa_queries queries);
struct tensor exchange_choices(struct pass *pass, struct tensor chosen);

/* Chooses the step's outputs from the final states, through a head. It ends the block, and `states`
 * lives on. sample_args describes the two arrays. */
void choose_tokens(struct pass *pass, const struct weight *head, struct tensor states,
                   const int32_t *row_inputs, int32_t *row_tokens);

/* Fills the MTP layer's KV cache for the step's rows, over what chained drafts left there. Where a
 * step has outputs, it also keeps the trunk's last states to draft from. */
void keep_mtp_in_step(struct pass *pass, struct tensor states);

#endif
