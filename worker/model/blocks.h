/* The halves of a layer. Each reads the scratch's block_input and leaves its block_output, both
 * whole on every rank. */
#ifndef WORKER_MODEL_BLOCKS_H
#define WORKER_MODEL_BLOCKS_H

#include "worker/model/pass.h"

void kda_block(struct pass *pass, const struct kda_weights *weights,
               const struct layer_cache *cache);
void dsa_block(struct pass *pass, const struct dsa_weights *weights,
               const struct layer_cache *cache);
void dense_block(struct pass *pass, const struct mlp_weights *weights);
void moe_block(struct pass *pass, const struct moe_weights *weights);

/* The part of dsa_block() that fills the caches. */
void append_latents(struct pass *pass, const struct dsa_weights *weights,
                    const struct layer_cache *cache);

/* The part of moe_block() from the scratch's routing on. `shared` may be NULL. */
void routed_experts(struct pass *pass, const struct mlp_weights *experts,
                    const struct mlp_weights *shared);

#endif
