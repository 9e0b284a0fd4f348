/* The chunked form of the delta rule. With G the running sum of a chunk's gates and S the state
 * before it, its 16 tokens give
 *
 *     U = T (V - (K exp G) S)        T = (I + diag(beta) L)^-1 diag(beta)
 *     O = (Q exp G) S + A U          L[i][j] = k_i . k_j exp(G_i - G_j) for j < i
 *     S = diag(exp G_last) S + (K exp(G_last - G))' U        A is L with q_i, for j <= i
 *
 * All but S is prepared for every chunk at once; a scan then carries S through them. A chunk is
 * always 16 rows at an aligned position, those not yet there being zero, and no row's values depend
 * on a later row: so a row has the same bits however full its chunk is. */
#ifndef KERNELS_DELTA_CHUNK_CUH
#define KERNELS_DELTA_CHUNK_CUH

#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/tensor_core.cuh"

/* Rows are padded by 16 bytes, against bank conflicts. */
constexpr int TOKEN_STRIDE = KDA_DIM + 8, SQUARE_STRIDE = DELTA_CHUNK + 8;

using token_tile = bf16[DELTA_CHUNK][TOKEN_STRIDE];
using square_tile = bf16[DELTA_CHUNK][SQUARE_STRIDE];

/* One head's chunk, the same in the workspace and in shared memory. */
struct alignas(16) prepared_chunk {
    token_tile decayed_q, decayed_k, closing_k, v;
    float decay[KDA_DIM];
    square_tile solved, attention; /* T and A */
};

/* Fills the workspace: [chunks][heads] prepared chunks. */
void prepare_chunks(device *gpu, const delta_args &args);

#endif
