/* A prefetch is a hint that some weights are read next. They are brought into the device's
 * cache, in order and as far as they fit. The fetch starts once the work before has ended, runs
 * beside the work that follows, and ignores the launch order. */
#ifndef KERNELS_GEMM_PREFETCH_H
#define KERNELS_GEMM_PREFETCH_H

#include "kernels/gemm/gemm.h"

enum { MAX_PREFETCHED = 1 + MAX_GEMM_PROBLEMS }; /* an mHC's matrix, and the next GEMM's */

struct prefetch_args {
    const struct matrix *matrices[MAX_PREFETCHED]; /* the structs are the host's; NULL ends them */
    /* If `sort`'s tiles are given, there is one matrix, and only the tiles' experts are fetched. */
    const struct expert_tile *tiles;
    int32_t tile_count;
};

#endif
