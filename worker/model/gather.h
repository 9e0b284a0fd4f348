/* Outputs that the ranks compute in parts. Each rank writes its part at `mine`, without gaps; after
 * all_gather() every rank has the whole. The parts of one gather at a time may be under way. */
#ifndef WORKER_MODEL_GATHER_H
#define WORKER_MODEL_GATHER_H

#include "worker/model/pass.h"

enum { MAX_GATHER_OUTPUTS = 2 };

struct split_output {
    void *whole; /* NULL ends the list */
    int32_t rows;
    uint32_t bounds[MAX_RANKS + 1]; /* rank r makes these bytes of each row */
};

struct gather {
    struct split_output outputs[MAX_GATHER_OUTPUTS];
    void *mine[MAX_GATHER_OUTPUTS];
    size_t part_bytes[MAX_RANKS], stride_bytes;
};

struct split_output split_columns(const struct pass *pass, void *whole, int32_t rows,
                                  struct cut cut, size_t item_bytes);

/* Two outputs that travel together. */
struct gather gather_both(const struct pass *pass, struct split_output first,
                          struct split_output second);

static inline struct gather gather_one(const struct pass *pass, struct split_output output) {
    return gather_both(pass, output, (struct split_output){0});
}

/* Of a row of elements for each of the step's rows. */
static inline struct gather gather_columns(const struct pass *pass, void *whole, struct cut cut) {
    return gather_one(pass,
                      split_columns(pass, whole, pass->rows, cut, pass->device->element_bytes));
}

/* Also adds everything gathered to the step's digest. */
void all_gather(struct pass *pass, const struct gather *gather);

/* Makes the scratch's block_output from a matrix that is cut by hidden columns. */
void project_output(struct pass *pass, const struct matrix *matrix, const void *input);

#endif
