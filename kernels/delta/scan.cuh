/* Carries the state through prepared chunks (see chunk.cuh). A warp holds 16 value rows of the
 * transposed state as float32 MMA results, and rounds a copy to bf16 to use it as an operand. */
#ifndef KERNELS_DELTA_SCAN_CUH
#define KERNELS_DELTA_SCAN_CUH

#include "kernels/delta/chunk.cuh"

constexpr int SCAN_WARPS = KDA_DIM / 16;

class state_rows {
    using token_sums = float[2][4]; /* 16 values by 16 tokens */

  public:
    /* Takes each chunk from acquire(), and calls release() after it. */
    template <class Acquire, class Release>
    __device__ void scan(const delta_task &task, Acquire acquire, Release release) {
        float *stored = task.kept.state + first_value * KDA_DIM;
        if (task.s.state_from > 0)
            each_pair(stored, [](float2 memory, float *pair) {
                pair[0] = memory.x;
                pair[1] = memory.y;
            });
        int chunk = 0, settled = (task.s.state_to - task.s.state_from) / DELTA_CHUNK;
#pragma unroll 1
        while (chunk < task.chunks) {
#pragma unroll 1
            for (int end = chunk < settled ? settled : task.chunks; chunk < end; chunk++) {
                take(acquire());
                release();
            }
            if (chunk == settled)
                each_pair(stored, [](float2 &memory, const float *pair) {
                    memory = {pair[0], pair[1]};
                });
        }
    }

  private:
    const int first_value = 16 * uniform_warp_index();
    float state[KDA_DIM / 8][4] = {};

    /* Calls visit(the pair in memory, the pair in registers) for the lane's values of the state. */
    template <class Visit>
    __device__ void each_pair(float *stored, Visit visit) {
#pragma unroll
        for (int i = 0; i < KDA_DIM / 4; i++)
            visit(*reinterpret_cast<float2 *>(stored + (lane_g() + i % 2 * 8) * KDA_DIM +
                                              i / 2 * 8 + 2 * lane_t()),
                  &state[i / 2][i % 2 * 2]);
    }

    template <auto MMA>
    __device__ static void add_product(token_sums &sums, uint4 a, const uint16_t *tokens,
                                       int stride) {
        uint4 b = load_tile<quarters::across_first>(tokens, stride);
        MMA(sums[0], a, b.x, b.y);
        MMA(sums[1], a, b.z, b.w);
    }

    __device__ void take(prepared_chunk &chunk) {
        token_sums errors = {}, outputs = {}, updates = {};
#pragma unroll
        for (int step = 0; step < KDA_DIM / 16; step++) {
            uint4 a = sums_as_operand(state[2 * step], state[2 * step + 1]);
            add_product<mma>(errors, a, &chunk.raised_k[0][16 * step], TOKEN_STRIDE);
            add_product<mma>(outputs, a, &chunk.raised_q[0][16 * step], TOKEN_STRIDE);
        }
        octet v = unpack(
            load_tile<quarters::across_first, true>(&chunk.values[0][first_value], TOKEN_STRIDE));
#pragma unroll
        for (int i = 0; i < 8; i++) {
            errors[i / 4][i % 4] = fmaf(errors[i / 4][i % 4], -1 / HEADROOM, v[i]);
            outputs[i / 4][i % 4] *= 1 / HEADROOM;
        }
        add_product<mma_halves>(updates, sums_as_operand<pack_halves>(errors[0], errors[1]),
                                chunk.solved[0], SQUARE_STRIDE);
        uint4 u = sums_as_operand<pack_halves>(updates[0], updates[1]);
        add_product<mma_halves>(outputs, u, chunk.attention[0], SQUARE_STRIDE);
        advance(chunk, u);
        store_tile_transposed(&chunk.values[0][first_value], TOKEN_STRIDE,
                              sums_as_operand(outputs[0], outputs[1]));
    }

    __device__ void advance(const prepared_chunk &chunk, uint4 u) {
#pragma unroll
        for (int step = 0; step < KDA_DIM / 16; step++) {
            uint4 b =
                load_tile<quarters::down_first, true>(&chunk.closing_k[0][16 * step], TOKEN_STRIDE);
#pragma unroll
            for (int tile = 2 * step; tile < 2 * step + 2; tile++) {
                float2 decay =
                    *reinterpret_cast<const float2 *>(&chunk.decay[8 * tile + 2 * lane_t()]);
#pragma unroll
                for (int i = 0; i < 4; i++)
                    state[tile][i] *= i % 2 ? decay.y : decay.x;
            }
            mma_halves(state[2 * step], u, b.x, b.y);
            mma_halves(state[2 * step + 1], u, b.z, b.w);
        }
    }
};

#endif
