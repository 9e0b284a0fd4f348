/* The chunked form of the delta rule. With G the running sum of a chunk's gates and S the state
 * before it, its 16 tokens give
 *
 *     U = T (V - (K exp G) S)        T = (I + diag(beta) L)^-1 diag(beta)
 *     O = (Q exp G) S + A U          L[i][j] = k_i . k_j exp(G_i - G_j) for j < i
 *     S = diag(exp G_last) S + (K exp(G_last - G))' U        A is L with q_i, for j <= i
 *
 * All but S can be prepared for many chunks at once; a scan then carries S through them. A chunk is
 * always 16 rows at an aligned position, those not yet there being zero, and no row's values depend
 * on a later row: so a row has the same bits however full its chunk is.
 *
 * What multiplies U is float16, as U is. In bf16, the keys' rounding piles up in a state that does
 * not decay, and hides the differences between nearly parallel keys. */
#ifndef KERNELS_DELTA_CHUNK_CUH
#define KERNELS_DELTA_CHUNK_CUH

#include "kernels/device/cuda/launch.cuh"
#include "kernels/device/cuda/pipeline.cuh"

/* G reaches -80, so exp(G) times a small q would underflow. It is raised by this power of two. */
constexpr float HEADROOM = 0x1p58F;

/* Rows are padded by 16 bytes, against bank conflicts. */
constexpr int TOKEN_STRIDE = KDA_DIM + 8, SQUARE_STRIDE = DELTA_CHUNK + 8;

using token_tile = uint16_t[DELTA_CHUNK][TOKEN_STRIDE];
using square_tile = uint16_t[DELTA_CHUNK][SQUARE_STRIDE];

struct alignas(16) prepared_chunk {
    token_tile raised_q, raised_k; /* times exp G and HEADROOM */
    token_tile values;             /* V, which the scan replaces by O */
    token_tile closing_k;          /* float16 from here on */
    square_tile solved, attention; /* T and A */
    float decay[KDA_DIM];
};

/* A task is one head of one span. */
struct delta_task {
    const delta_args &args;
    const span s = delta_span(&args, blockIdx.z);
    const int head = blockIdx.y, chunks = s.rows > 0 ? span_chunks(&s) : 0;
    const delta_head kept = delta_head_of(&args, s.slot, head, sizeof(bf16));

    __device__ int start_of(int chunk) const {
        return s.state_from + chunk * DELTA_CHUNK;
    }
};

#endif
