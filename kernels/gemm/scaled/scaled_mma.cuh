/* The block-scaled MMAs, which only sm_120 and sm_121 have. Each is one function, with an emulation
 * that takes the same registers, so all the code around it runs on any GPU. fragments.h has the
 * registers' layout.
 *
 * An emulation scales its operands in bf16, which is exact, and multiplies those. It adds in
 * another order than the native instruction does, so the two may differ in a sum's last bits. */
#ifndef KERNELS_GEMM_SCALED_SCALED_MMA_CUH
#define KERNELS_GEMM_SCALED_SCALED_MMA_CUH

#include "kernels/device/cuda/small_floats.cuh"
#include "kernels/device/cuda/tensor_core.cuh"
#include "kernels/gemm/scaled/fragments.h"

/* Unlike __shfl_sync(), this has no side effect for the compiler, which then decodes an operand
 * only once for all the emulated MMAs that share it. */
__device__ inline uint32_t word_of_lane(uint32_t word, int lane) {
    asm("shfl.sync.idx.b32 %0, %1, %2, 31, 0xFFFFFFFF;" : "=r"(word) : "r"(word), "r"(lane));
    return word;
}

/* Multiplies eight values of each of the lane's two rows by eight of its column. */
__device__ inline void mma_octets(float (&sums)[4], uint4 upper, uint4 lower, uint4 column) {
    mma(sums, {upper.x, lower.x, upper.y, lower.y}, column.x, column.y);
    mma(sums, {upper.z, lower.z, upper.w, lower.w}, column.z, column.w);
}

/* Scales are at most MXFP8_SCALE_LIMIT, or MXFP8_NAN_SCALE. */
__device__ inline void emulate_mxfp8(float (&sums)[4], uint4 a, uint2 b, uint32_t a_scales,
                                     uint32_t b_scales) {
    int g = lane_g();
    mma_octets(sums, mxfp8_as_bf16({a.x, a.z}, word_of_lane(a_scales, a_scale_lane(g)) & 0xFF),
               mxfp8_as_bf16({a.y, a.w}, word_of_lane(a_scales, a_scale_lane(g + 8)) & 0xFF),
               mxfp8_as_bf16(b, word_of_lane(b_scales, b_scale_lane(g)) & 0xFF));
}

__device__ inline void emulate_nvfp4(float (&sums)[4], uint4 a, uint2 b, uint32_t a_scales,
                                     uint32_t b_scales) {
    int g = lane_g(), shift = lane_t() / 2 * 8;
    uint32_t upper = word_of_lane(a_scales, a_scale_lane(g)) >> shift,
             lower = word_of_lane(a_scales, a_scale_lane(g + 8)) >> shift,
             column = word_of_lane(b_scales, b_scale_lane(g)) >> shift;
    mma_octets(sums, nvfp4_as_bf16(a.x, upper), nvfp4_as_bf16(a.y, lower),
               nvfp4_as_bf16(b.x, column));
    mma_octets(sums, nvfp4_as_bf16(a.z, upper >> 16), nvfp4_as_bf16(a.w, lower >> 16),
               nvfp4_as_bf16(b.y, column >> 16));
}

__device__ inline void mma_mxfp8(float (&sums)[4], uint4 a, uint2 b, uint32_t a_scales,
                                 uint32_t b_scales) {
#if __CUDA_ARCH__ >= 1200
    asm("mma.sync.aligned.kind::mxf8f6f4.block_scale.scale_vec::1X.m16n8k32.row.col.f32.e4m3.e4m3."
        "f32.ue8m0 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3}, "
        "%10, {0, 0}, %11, {0, 0};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y), "r"(a_scales), "r"(b_scales));
#else
    emulate_mxfp8(sums, a, b, a_scales, b_scales);
#endif
}

__device__ inline void mma_nvfp4(float (&sums)[4], uint4 a, uint2 b, uint32_t a_scales,
                                 uint32_t b_scales) {
#if __CUDA_ARCH__ >= 1200
    asm("mma.sync.aligned.kind::mxf4nvf4.block_scale.scale_vec::4X.m16n8k64.row.col.f32.e2m1.e2m1."
        "f32.ue4m3 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3}, "
        "%10, {0, 0}, %11, {0, 0};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y), "r"(a_scales), "r"(b_scales));
#else
    emulate_nvfp4(sums, a, b, a_scales, b_scales);
#endif
}

#endif
