/* Adds ranges of memory to digests, such as what a rank sent to each peer and got from it.
 *
 * A range adds what `assemble` would add for a whole tensor of the same bytes, `number` and
 * `first_row`. So two ranks get equal sums from equal bytes with equal keys. The ranges stay in the
 * device's cache, as far as they fit. */
#ifndef KERNELS_ROWWISE_DIGEST_H
#define KERNELS_ROWWISE_DIGEST_H

#include "kernels/rowwise/assemble.h"

enum { MAX_DIGEST_RANGES = 2 * MAX_RANKS };

struct digest_args {
    struct digest_range {
        const void *memory; /* The address is 16-byte aligned. */
        size_t bytes;       /* This is a multiple of 16. A range of 0 bytes is skipped. */
        uint64_t *digest;   /* Several ranges may add to one digest. */
        int32_t number;
    } ranges[MAX_DIGEST_RANGES];
    int32_t first_row;
};

#endif
