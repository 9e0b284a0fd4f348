/* Kernels digest gathered data in pieces of 16 bytes. */
#ifndef KERNELS_ROWWISE_PIECES_CUH
#define KERNELS_ROWWISE_PIECES_CUH

#include "base/slice.h"
#include "kernels/device/cuda/reduce.cuh"
#include "kernels/device/cuda/vectors.cuh"
#include "kernels/rowwise/assemble.h"

/* `place` counts the pieces before it in the whole. */
__device__ inline uint64_t piece_digest(uint64_t key, size_t place, uint4 piece) {
    return digest_term(key, 2 * place, piece.x | uint64_t(piece.y) << 32) +
           digest_term(key, 2 * place + 1, piece.z | uint64_t(piece.w) << 32);
}

__device__ inline void add_to_digest(uint64_t *digest, uint64_t sum) {
    atomicAdd(reinterpret_cast<unsigned long long *>(digest), sum);
}

/* Digests a few rows of the input, if it has a digest. `warps` whole warps share the work, and each
 * gives its own number. They take neighbouring pieces, so that most make one load or none. */
__device__ inline void digest_together(const gathered &input, uint64_t key, slice rows, int warp,
                                       int warps) {
    uint32_t row_pieces = input.bounds[input.ranks] / 16;
    uint32_t first = rows.first * row_pieces + warp * WARP;
    uint32_t end = (rows.first + rows.count) * row_pieces;
    if (!input.digest || first >= end)
        return;
    uint64_t sum = 0;
#pragma unroll 2
    for (uint32_t at = first + lane_index(); at < end; at += warps * WARP)
        sum += piece_digest(key, at,
                            load_fresh(gathered_at(&input, at / row_pieces, at % row_pieces * 16)));
    sum = warp_reduce(sum);
    if (lane_index() == 0)
        add_to_digest(input.digest, sum);
}

#endif
