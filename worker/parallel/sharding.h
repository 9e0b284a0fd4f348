/* How the ranks divide the model. Every large matrix is divided by its outputs, so that one rank
 * computes each output whole. */
#ifndef WORKER_PARALLEL_SHARDING_H
#define WORKER_PARALLEL_SHARDING_H

#include "base/slice.h"
#include "proto/message.h"
#include "proto/model/shape.h"

/* A shard of o_proj may be a view of the whole matrix, which needs a coarser granule. */
enum { COLUMN_GRANULE = 16, O_PROJ_GRANULE = 64 };

/* The ranks divide `total` columns at multiples of `granule`, and this rank has `mine`. */
struct shard {
    int32_t total, granule;
    struct slice mine;
};

struct sharding {
    struct model_shape shape;
    struct assignment assignment;
    struct slice kda_heads, dsa_heads;
    struct shard kda_outputs, o_proj, hidden, dense, expert, shared, vocabulary;
    bool whole_attention; /* The trunk's q_b, kv_b and o_proj are whole on every rank. */
    bool has_mtp;         /* the MTP layer is loaded */
    bool has_vision;      /* The vision tower is loaded. */
    int32_t k;            /* pools that a row picks */
};

static inline int32_t image_embedding_rows(const struct sharding *sharding) {
    return sharding->has_vision ? sharding->assignment.vision.embedding_rows : 0;
}

/* For targets, penalties and drafts, an image's token counts as the vocabulary's placeholder. */
static inline int32_t vocabulary_token(const struct sharding *sharding, int32_t token) {
    return is_image_token(token) ? sharding->shape.vision.image_token : token;
}

struct status sharding_make(struct sharding *sharding, const struct model_shape *shape,
                            const struct assignment *assignment);

/* Moves the shards' bounds to multiples of `granule`, in each width that is a multiple. 0 leaves
 * them. */
struct status sharding_coarsen(struct sharding *sharding, int32_t granule);

/* Gives the shard of a matrix that has `width` outputs for each DSA head. */
struct shard dsa_head_columns(const struct sharding *sharding, int32_t width);

#endif
