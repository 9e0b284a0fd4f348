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
    bool quantises_inputs; /* Matrices are to take quantised inputs, where their format can. */
    size_t whole_bytes;    /* This much of the arena is there only because matrices are whole. */
    struct status status;
    struct load_queue *queue;
};

/* The loads go between these two, and are complete only after the second. */
void loader_start(struct loader *loader);
struct status loader_finish(struct loader *loader);

/* Some rows of a stored matrix of `rows` x `inputs`. */
struct stored_rows {
    const char *name;
    int32_t rows, inputs;
    struct slice slice;
    bool may_be_rounded; /* no reply depends on it */
    bool has_bias;       /* The caller loads the module's bias too. */
};

static inline struct stored_rows whole_matrix(const char *name, int32_t rows, int32_t inputs) {
    return (struct stored_rows){name, rows, inputs, {0, rows}, false, false};
}

static inline struct stored_rows matrix_shard(const char *name, struct shard shard,
                                              int32_t inputs) {
    return (struct stored_rows){name, shard.total, inputs, shard.mine, false, false};
}

/* Loads the rows as float32, one range after another. */
float *load_floats(struct loader *loader, const struct stored_rows *ranges, int32_t count);

/* Loads some columns of every row, in the type of the device's activations. Room for `spare_rows`
 * more follows them. */
void *load_columns(struct loader *loader, const char *name, int32_t rows, int32_t spare_rows,
                   struct shard columns);

/* Gives the format that load_matrix() would keep. */
enum matrix_format stored_format(struct loader *loader, struct stored_rows rows);

/* Keeps the matrix in its stored format. */
struct matrix load_matrix(struct loader *loader, struct stored_rows rows);

/* Decodes the matrix, for operations that cannot read a quantised matrix. */
struct matrix load_plain_matrix(struct loader *loader, struct stored_rows rows);

/* This is the weight of a convolution with a bias, whose stride is its kernel's size. It is stored
 * as [outputs][channels][frames][side][side], perhaps without the frames. */
struct stored_convolution {
    const char *name;
    int32_t outputs, channels, frames, side;
};

/* Gives a matrix whose inputs are [frames][side][side][channels], padded with zeros to suit a GEMM.
 */
struct matrix load_convolution(struct loader *loader, struct stored_convolution convolution);

/* A matrix as this rank holds it, and how the ranks divide its outputs. */
struct weight {
    struct matrix matrix;
    struct shard outputs; /* With no granule, every rank has all of them. */
    struct matrix
        whole; /* If the rank holds all of a divided matrix, `matrix` is a view of this. */
};

/* Makes a weight of a loaded matrix, which is this rank's shard of it or, with `is_whole`, all. */
struct weight weight_of(struct loader *loader, struct matrix loaded, struct shard outputs,
                        bool is_whole);

static inline float *load_range(struct loader *loader, struct stored_rows rows) {
    return load_floats(loader, &rows, 1);
}

static inline float *load_vector(struct loader *loader, const char *name, int32_t length) {
    return load_range(loader, whole_matrix(name, 1, length));
}

static inline struct weight load_whole(struct loader *loader, const char *name, int32_t rows,
                                       int32_t inputs) {
    return (struct weight){.matrix = load_matrix(loader, whole_matrix(name, rows, inputs))};
}

struct mlp_weights {
    struct weight gate_up, down;
};

/* The MLP called `name`, or with `count` above 0, the ones called `name`.0 and so on. */
struct stored_mlp {
    const char *name;
    int32_t count;
    struct shard width, hidden;
    bool may_be_rounded;
};

struct mlp_weights load_mlp(struct loader *loader, struct stored_mlp mlp);

/* Loads kv_b_proj's heads. `keys` is transposed, to take a head's query to the latent's space.
 * Neither takes quantised inputs. */
void load_latent_heads(struct loader *loader, const char *name, int32_t all_heads,
                       struct slice heads, struct matrix *keys, struct matrix *values);

#endif
