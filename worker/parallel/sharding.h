/* One rank's part in the model. Every large matrix is cut by its outputs. */
#ifndef WORKER_PARALLEL_SHARDING_H
#define WORKER_PARALLEL_SHARDING_H

#include "base/slice.h"
#include "proto/message.h"
#include "proto/model/shape.h"

enum { COLUMN_GRANULE = 16 };

/* `total` columns, cut at multiples of `granule`. */
struct shard {
    int32_t total, granule;
    struct slice mine;
};

struct sharding {
    struct model_shape shape;
    struct assignment assignment;
    struct slice kda_heads, dsa_heads;
    struct shard kda_outputs, dsa_outputs, hidden, dense, expert, shared, vocabulary;
    int32_t kda_layers, dsa_layers, moe_layers; /* of the trunk */
    bool has_mtp;                               /* the MTP layer is loaded */
    int32_t k;                                  /* pools that a row picks */
};

struct status sharding_make(struct sharding *sharding, const struct model_shape *shape,
                            const struct assignment *assignment);

/* Moves the cuts to multiples of `granule`, in each width that is a multiple. 0 leaves them. */
struct status sharding_coarsen(struct sharding *sharding, int32_t granule);

static inline struct slice slice_times(struct slice slice, int32_t factor) {
    return (struct slice){slice.first * factor, slice.count * factor};
}

#endif
