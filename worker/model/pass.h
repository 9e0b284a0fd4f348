/* What the parts of the forward pass have at hand. */
#ifndef WORKER_MODEL_PASS_H
#define WORKER_MODEL_PASS_H

#include "worker/model/cache.h"
#include "worker/model/scratch.h"
#include "worker/model/step.h"
#include "worker/model/weights.h"
#include "worker/transport/transport.h"

struct pass {
    struct device *device;
    struct transport *transport;
    const struct share *share;
    const struct weights *weights;
    const struct cache *cache;
    const struct scratch *scratch;
    const struct step *step;
    int32_t rows;
    uint64_t gathers;     /* so far */
    struct status status; /* the first failure, after which nothing more is gathered */
};

/* Runs an operation: RUN(pass, lookup, .table = ..., .rows = ...). */
#define RUN(pass, operation, ...)                                                                  \
    (pass)->device->ops->operation((pass)->device, &(struct operation##_args){__VA_ARGS__})

/* A product whose input and output rows have no gaps. */
static inline struct product product_of(const struct matrix *matrix, const void *input,
                                        void *output) {
    return (struct product){matrix, input, matrix->inputs, output, matrix->outputs, false, 0};
}

static inline struct product float_product_of(const struct matrix *matrix, const void *input,
                                              void *output) {
    struct product product = product_of(matrix, input, output);
    product.float_output = true;
    return product;
}

/* The same, into some columns of rows that are `stride` wide. */
static inline struct product product_into(const struct pass *pass, const struct matrix *matrix,
                                          const void *input, void *rows, int32_t column,
                                          int32_t stride) {
    struct product product = product_of(matrix, input, element_at(pass->device, rows, column));
    product.output_stride = stride;
    return product;
}

#endif
