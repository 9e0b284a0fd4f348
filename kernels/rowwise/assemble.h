/* Joins the ranks' gathered parts side by side into whole rows, and adds the result to a digest.
 *
 * The digest sums, modulo 2^64, a hash of each 8-byte word with its place and `key`. The sum has no
 * order, and a change to any one word changes it. */
#ifndef KERNELS_ROWWISE_ASSEMBLE_H
#define KERNELS_ROWWISE_ASSEMBLE_H

#include "kernels/device/operation.h"
#include "proto/model/limits.h"

/* Rank r's part is `rows` rows of bytes [bounds[r], bounds[r + 1]) of the whole, without gaps, at
 * parts[r]. Bounds are multiples of 16, from 0. */
struct assemble_args {
    const void *parts[MAX_RANKS];
    uint32_t bounds[MAX_RANKS + 1];
    int32_t ranks, rows;
    void *whole; /* [rows][bounds[ranks]] bytes */
    uint64_t key;
    uint64_t *digest;
    /* The host's struct, or NULL: a second output, with the same ranks and digest. */
    const struct assemble_args *also;
};

PORTABLE uint64_t digest_term(uint64_t key, size_t place, uint64_t word) {
    return counted_bits(key ^ word, place);
}

DECLARE_OPERATION(assemble);

#endif
