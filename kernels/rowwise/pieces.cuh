/* Kernels digest gathered data in pieces of 16 bytes. */
#ifndef KERNELS_ROWWISE_PIECES_CUH
#define KERNELS_ROWWISE_PIECES_CUH

#include "kernels/rowwise/assemble.h"

/* `place` counts the pieces before it in the whole. */
__device__ inline uint64_t piece_digest(uint64_t key, size_t place, uint4 piece) {
    return digest_term(key, 2 * place, piece.x | uint64_t(piece.y) << 32) +
           digest_term(key, 2 * place + 1, piece.z | uint64_t(piece.w) << 32);
}

__device__ inline void add_to_digest(uint64_t *digest, uint64_t sum) {
    atomicAdd(reinterpret_cast<unsigned long long *>(digest), sum);
}

#endif
