/* The halves of a layer. Each draws the scratch's block_input from the streams, unless it has no
 * entrance, and leaves its block_output, whose gathers may still be under way. */
#ifndef WORKER_MODEL_BLOCKS_H
#define WORKER_MODEL_BLOCKS_H

#include "worker/model/pass.h"

/* Takes the last block's output into the streams, and draws the next input, for the pass's rows. */
void enter_block(struct pass *pass, const struct entrance *entrance);

/* The same after the last block, which leaves the head's input. */
void leave_trunk(struct pass *pass);

void kda_block(struct pass *pass, const struct entrance *entrance,
               const struct kda_weights *weights, const struct layer_cache *cache);
void dsa_block(struct pass *pass, const struct entrance *entrance,
               const struct dsa_weights *weights, const struct layer_cache *cache);
void dense_block(struct pass *pass, const struct entrance *entrance,
                 const struct mlp_weights *weights);
void moe_block(struct pass *pass, const struct entrance *entrance,
               const struct moe_weights *weights);

/* The part of dsa_block() that fills the caches. */
void append_latents(struct pass *pass, const struct dsa_weights *weights,
                    const struct layer_cache *cache);

/* The parts of moe_block() from the scratch's routing on. `shared` may be NULL. */
struct sort_args sort_of_picks(const struct pass *pass);
void routed_experts(struct pass *pass, const struct mlp_weights *experts,
                    const struct mlp_weights *shared);

#endif
