/* Half a warp holds a run, eight neighbours to a lane, and takes its Hadamard transform. */
#ifndef KERNELS_GEMM_EXL3_ROTATION_CUH
#define KERNELS_GEMM_EXL3_ROTATION_CUH

#include "kernels/device/cuda/reduce.cuh"
#include "kernels/device/cuda/vectors.cuh"
#include "kernels/gemm/exl3/exl3.h"

constexpr int RUN_LANES = EXL3_RUN / 8;

/* The result is too large by sqrt(EXL3_RUN). Whole warps must call this. */
__device__ inline void rotate(octet &x) {
#pragma unroll
    for (int gap = 1; gap < 8; gap *= 2)
#pragma unroll
        for (int i = 0; i < 8; i++)
            if (!(i & gap)) {
                float sum = x[i] + x[i + gap];
                x[i + gap] = x[i] - x[i + gap];
                x[i] = sum;
            }
#pragma unroll
    for (int gap = 1; gap < RUN_LANES; gap *= 2) {
        float sign = lane_index() & gap ? -1 : 1;
#pragma unroll
        for (int i = 0; i < 8; i++)
            x[i] = fmaf(sign, x[i], __shfl_xor_sync(ALL_LANES, x[i], gap));
    }
}

/* Unpacks eight float16 values. */
__device__ inline octet unpack_halves(uint4 v) {
    const uint32_t pairs[] = {v.x, v.y, v.z, v.w};
    octet x;
#pragma unroll
    for (int i = 0; i < 4; i++)
        asm("{ .reg .b16 l, h; mov.b32 {l, h}, %2; cvt.f32.f16 %0, l; cvt.f32.f16 %1, h; }"
            : "=f"(x[2 * i]), "=f"(x[2 * i + 1])
            : "r"(pairs[i]));
    return x;
}

__device__ inline octet operator*(octet x, const octet &scales) {
#pragma unroll
    for (int i = 0; i < 8; i++)
        x[i] *= scales[i];
    return x;
}

/* Scales and rotates a run of bf16 inputs, and returns the lane's part in float16. */
__device__ inline uint4 rotated_inputs(uint4 inputs, uint4 suh) {
    octet x = unpack(inputs) * unpack_halves(suh);
    rotate(x);
    return {pack_halves(x[0], x[1]), pack_halves(x[2], x[3]), pack_halves(x[4], x[5]),
            pack_halves(x[6], x[7])};
}

/* A rotated run lies as [block][pair][tile], in the order that trellis.cuh's steps take it. In
 * shared memory, odd rows swap their pairs, so that two rows are read without a bank conflict. */
__device__ inline void store_rotated(void *run, uint4 part, bool swapped = false) {
    int piece = threadIdx.x % RUN_LANES;
    int place = 2 * (piece / 8 * 8 + swapped * 4 + piece / 2 % 4) + piece % 2;
    static_cast<uint2 *>(run)[place] = {part.x, part.y};
    static_cast<uint2 *>(run)[place ^ 8] = {part.z, part.w};
}

#endif
