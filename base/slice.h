/* A slice says which outputs belong to one rank's shard. */
#ifndef BASE_SLICE_H
#define BASE_SLICE_H

#include <stdint.h>

struct slice {
    int32_t first, count;
};

/* Returns rank `rank`'s shard of `total`, cut at multiples of `granule`, which divides `total`.
 * Lower ranks take the remainder, so rank 0's shard is the largest. A shard may be empty. */
static inline struct slice slice_of(int32_t total, int32_t granule, int32_t ranks, int32_t rank) {
    int32_t even = total / granule / ranks, extra = total / granule % ranks;
    struct slice slice = {(rank * even + (rank < extra ? rank : extra)) * granule,
                          (even + (rank < extra)) * granule};
    return slice;
}

#endif
