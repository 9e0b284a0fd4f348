/* What the parts of the forward pass have at hand. */
#ifndef WORKER_MODEL_PASS_H
#define WORKER_MODEL_PASS_H

#include "worker/cache/layout.h"
#include "worker/runner/scratch.h"
#include "worker/runner/step.h"
#include "worker/transport/transport.h"
#include "worker/weights/weights.h"

enum { MAX_GATHER_OUTPUTS = 2, STEP_PARTS = SIDE_STREAM_EVENTS };

struct split_output {
    void *whole; /* NULL ends the list */
    int32_t rows;
    uint32_t bounds[MAX_RANKS + 1]; /* rank r makes these bytes of each row */
};

/* See gather.h. */
struct gather {
    struct split_output outputs[MAX_GATHER_OUTPUTS];
    void *mine[MAX_GATHER_OUTPUTS], *staging;
    size_t part_bytes[MAX_RANKS], stride_bytes;
    bool aside;      /* it has yet to be waited for */
    bool ends_block; /* it is left in parts, for the next block's entrance to read */
};

struct pass {
    struct device *device;
    struct transport *transport;
    const struct sharding *sharding;
    const struct weights *weights;
    const struct cache *cache;
    const struct scratch *scratch;
    const struct step *step;
    int32_t first_row, rows; /* the step's, or within next_part() the part's */
    bool overlaps;           /* the step goes in STEP_PARTS parts, rather than one */
    int32_t parts_begun;
    struct gather under_way[STEP_PARTS];
    struct prefetch_args next_weights; /* what the next block reads first */
    int32_t gathers;                   /* outputs so far, which key the digest */
    int32_t exchanges;                 /* calls of the transport so far */
    struct status status;              /* the first failure, after which nothing more is gathered */
};

#define RUN_ORDERED(pass, rule, early, operation, ...)                                             \
    ((pass)->device->launch_order.start = (rule),                                                  \
     (pass)->device->launch_order.releases_early = (early),                                        \
     (pass)->device->ops->operation((pass)->device, &(struct operation##_args){__VA_ARGS__}))

/* Runs an operation: RUN(pass, lookup, .table = ..., .rows = ...). */
#define RUN(pass, operation, ...)                                                                  \
    RUN_ORDERED(pass, START_EARLY, strcmp(#operation, "gemm") != 0, operation, __VA_ARGS__)

static inline void *element_at(const struct device *device, void *elements, size_t index) {
    return (char *)elements + index * dtype_bytes(device->activation_type);
}

static inline bool step_overlaps(const struct sharding *sharding, int32_t rows) {
    const struct assignment *group = &sharding->assignment;
    return group->ranks > 1 && group->overlap_rows > 0 &&
           rows >= max_i32(group->overlap_rows, STEP_PARTS);
}

static inline bool is_decode_step(const struct pass *pass) {
    int32_t rows = pass->step->batch.rows;
    return rows <= MAX_DECODE_ROWS && !step_overlaps(pass->sharding, rows);
}

/* A window's time is that of reading its weights, so memory should not rest while it gathers. */
static inline void prefetch(struct pass *pass, struct prefetch_args weights) {
    if (weights.matrices[0] && pass->transport->is_remote && is_decode_step(pass))
        pass->device->ops->prefetch(pass->device, &weights);
}

#define PREFETCH(pass, ...) prefetch(pass, (struct prefetch_args){.matrices = {__VA_ARGS__}})

/* The current part's first row in an array of the whole step's. */
static inline void *part_of(const struct pass *pass, void *rows, size_t width) {
    return element_at(pass->device, rows, pass->first_row * width);
}

static inline void *part_input(const struct pass *pass) {
    return part_of(pass, pass->scratch->block_input, pass->sharding->shape.hidden);
}

/* A product whose input and output rows have no gaps. */
static inline struct gemm_problem product_of(const struct matrix *matrix, const void *input,
                                             void *output) {
    return (struct gemm_problem){matrix, input, matrix->k, output, matrix->n, false, 0};
}

static inline struct gemm_problem float_product_of(const struct matrix *matrix, const void *input,
                                                   void *output) {
    struct gemm_problem product = product_of(matrix, input, output);
    product.float_output = true;
    return product;
}

/* The same, into some columns of rows that are `stride` wide. */
static inline struct gemm_problem product_into(const struct pass *pass, const struct matrix *matrix,
                                               const void *input, void *rows, int32_t column,
                                               int32_t stride) {
    struct gemm_problem product = product_of(matrix, input, element_at(pass->device, rows, column));
    product.output_stride = stride;
    return product;
}

#endif
