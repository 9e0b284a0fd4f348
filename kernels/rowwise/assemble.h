/* Joins the shards that an all-gather brought into whole rows, and adds the result to a digest.
 *
 * The digest sums, modulo 2^64, a hash of each 8-byte word with its place and a key. The sum has no
 * order, and a change to any one word changes it. */
#ifndef KERNELS_ROWWISE_ASSEMBLE_H
#define KERNELS_ROWWISE_ASSEMBLE_H

#include "kernels/device/operation.h"
#include "proto/model/limits.h"

/* Rows that are still cut by columns. Rank r's shard holds bytes [bounds[r], bounds[r + 1]) of each
 * row, without gaps. Bounds are multiples of 16, from 0. A whole tensor is one shard. */
struct gathered {
    const void *shards[MAX_RANKS];
    uint32_t bounds[MAX_RANKS + 1];
    int32_t ranks;
    int32_t number, first_row; /* These key the digest, and do not move the rows. */
    uint64_t *digest;          /* NULL means that nothing is digested. */
};

/* Describes whole rows of `row_bytes`, which need no digest. */
static inline struct gathered one_shard(const void *rows, size_t row_bytes) {
    struct gathered whole = {{rows}, {0, (uint32_t)row_bytes}, 1, 0, 0, NULL};
    return whole;
}

struct assemble_args {
    struct gathered input;
    void *whole; /* [rows][bounds[ranks]] bytes, or NULL if only the digest is wanted */
    int32_t rows;
};

static inline uint64_t digest_key_of(int32_t number, int32_t first_row) {
    return scramble((uint64_t)number << 32 | (uint32_t)first_row);
}

static inline uint64_t digest_key(const struct gathered *input) {
    return digest_key_of(input->number, input->first_row);
}

PORTABLE uint64_t digest_term(uint64_t key, size_t place, uint64_t word) {
    return counted_bits(key ^ word, place);
}

/* Returns the rank whose shard holds a byte of each whole row. */
PORTABLE int gathered_rank(const struct gathered *input, uint32_t byte) {
    int rank = 0;
    for (int other = 1; other < MAX_RANKS; other++)
        rank += other < input->ranks && byte >= input->bounds[other];
    return rank;
}

/* Returns where a byte of a whole row lies among the shards. */
PORTABLE const char *gathered_at(const struct gathered *input, size_t row, uint32_t byte) {
    int rank = gathered_rank(input, byte);
    return (const char *)input->shards[rank] +
           row * (input->bounds[rank + 1] - input->bounds[rank]) + (byte - input->bounds[rank]);
}

/* The CPU's kernels work on whole rows. */
static inline void copy_gathered_row(void *to, const struct gathered *input, size_t row) {
    for (int rank = 0; rank < input->ranks; rank++) {
        uint32_t first = input->bounds[rank], bytes = input->bounds[rank + 1] - first;
        if (bytes > 0)
            memcpy((char *)to + first, gathered_at(input, row, first), bytes);
    }
}

#endif
