/* Moves slices of stored matrices into a device's memory, in pieces of bounded size. Several
 * threads read pieces ahead, while the caller's thread uploads them in order.
 *
 * While the arena is measuring, the calls only check that the matrices exist. Names follow the
 * loader's prefix. After a failure, which `status` keeps, the calls do nothing. */
#ifndef WORKER_WEIGHTS_LOADER_H
#define WORKER_WEIGHTS_LOADER_H

#include "base/arena.h"
#include "kernels/device/device.h"
#include "worker/parallel/sharding.h"
#include "worker/weights/source.h"

enum {
    LOADER_STAGING_BYTES = 8 << 20, /* the most that a piece takes */
    LOADER_PIECES = 16,             /* under way at once */
    LOADER_HOST_BYTES = LOADER_PIECES * LOADER_STAGING_BYTES,
};

/* Hears how many of the arena's bytes are filled. A failure stops the load. */
struct load_watcher {
    struct status (*report)(void *context, uint64_t done_bytes);
    void *context;
};

struct loader {
    struct device *device;
    struct weight_source *source;
    struct arena arena;
    void *device_staging; /* LOADER_STAGING_BYTES */
    struct load_watcher watcher;
    char prefix[64];
    struct status status;
    struct load_queue *queue;
};

/* The loads go between these two, and are complete only after the second. */
void loader_start(struct loader *loader);
struct status loader_finish(struct loader *loader);

/* Some rows of a stored matrix of `rows` x `inputs`. */
struct matrix_part {
    const char *name;
    int32_t rows, inputs;
    struct slice slice;
    bool may_be_rounded; /* no reply depends on it */
};

static inline struct matrix_part whole_matrix(const char *name, int32_t rows, int32_t inputs) {
    return (struct matrix_part){name, rows, inputs, {0, rows}, false};
}

static inline struct matrix_part matrix_shard(const char *name, struct shard shard,
                                              int32_t inputs) {
    return (struct matrix_part){name, shard.total, inputs, shard.mine, false};
}

/* As float32, one part after another. */
float *load_floats(struct loader *loader, const struct matrix_part *parts, int32_t count);

/* Some columns of every row, as the device's elements. */
void *load_columns(struct loader *loader, const char *name, int32_t rows, struct shard columns);

/* In its stored format. */
struct matrix load_matrix(struct loader *loader, struct matrix_part part);

/* Decoded, for operations that cannot read a quantised matrix. */
struct matrix load_plain_matrix(struct loader *loader, struct matrix_part part);

struct mlp_weights {
    struct matrix gate_up, down;
};

/* The MLP called `name`, or with `count` above 0, the ones called `name`.0 and so on. */
struct mlp_parts {
    const char *name;
    int32_t count;
    struct shard width, hidden;
    bool may_be_rounded;
};

struct mlp_weights load_mlp(struct loader *loader, struct mlp_parts mlp);

/* kv_b_proj's heads. `keys` is transposed, to take a head's query to the latent's space. */
void load_latent_heads(struct loader *loader, const char *name, int32_t all_heads,
                       struct slice heads, struct matrix *keys, struct matrix *values);

#endif
