/* These functions turn floats into 8-bit codes, and 8-bit and 4-bit codes into bf16 operands. */
#ifndef KERNELS_DEVICE_CUDA_SMALL_FLOATS_CUH
#define KERNELS_DEVICE_CUDA_SMALL_FLOATS_CUH

#include "kernels/device/small_floats.h"

__device__ inline uint32_t multiply_pairs(uint32_t a, uint32_t b) {
    uint32_t product;
    asm("mul.rn.bf16x2 %0, %1, %2;" : "=r"(product) : "r"(a), "r"(b));
    return product;
}

/* Shifts two of a word's e4m3 codes into the fields of a pair of bf16s, where they read as their
 * values over 2^120. The permutation extends each code's sign over its half. */
template <int LOW_BYTE, int HIGH_BYTE>
__device__ inline uint32_t unscaled_e4m3(uint32_t codes) {
    constexpr int SELECTOR = 0x8080 + 0x11 * LOW_BYTE + 0x1100 * HIGH_BYTE;
    asm("prmt.b32 %0, %0, 0, %1;" : "+r"(codes) : "n"(SELECTOR));
    return codes << 4 & 0x87F087F0;
}

/* Returns eight MXFP8 values, which bf16 holds exactly. The NaN scale becomes infinity. */
__device__ inline uint4 mxfp8_as_bf16(uint2 codes, uint32_t scale) {
    uint32_t factors = min(scale + 120, 255U) * 0x00800080;
    return {multiply_pairs(unscaled_e4m3<0, 1>(codes.x), factors),
            multiply_pairs(unscaled_e4m3<2, 3>(codes.x), factors),
            multiply_pairs(unscaled_e4m3<0, 1>(codes.y), factors),
            multiply_pairs(unscaled_e4m3<2, 3>(codes.y), factors)};
}

/* Returns a word's eight NVFP4 values, which bf16 holds exactly, in the order 0, 4, 1, 5 and so on.
 * Their scale is the low byte of `scales`. In bits 15 and 8 to 6 of a bf16, an e2m1 code reads as
 * its value over 2^126. */
__device__ inline uint4 nvfp4_as_bf16(uint32_t codes, uint32_t scales) {
    constexpr uint32_t TWO_TO_120 = 0x7B807B80, TWO_TO_126 = 0x7E807E80;
    uint32_t factors = multiply_pairs(unscaled_e4m3<0, 0>(scales), TWO_TO_120);
    auto pair = [&](uint32_t top) {
        uint32_t small = (top & 0x80008000) | (top >> 6 & 0x01C001C0);
        return multiply_pairs(multiply_pairs(small, TWO_TO_126), factors);
    };
    return {pair(codes << 12), pair(codes << 8), pair(codes << 4), pair(codes)};
}

/* Returns mxfp8_code() of eight values. */
__device__ inline uint2 mxfp8_codes(const float *values, uint8_t scale) {
    float inverse = bits_float(uint32_t(2 * 127 - scale) << 23);
    uint16_t pairs[4];
#pragma unroll
    for (int i = 0; i < 4; i++)
        asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;"
            : "=h"(pairs[i])
            : "f"(values[2 * i + 1] * inverse), "f"(values[2 * i] * inverse));
    if (scale == MXFP8_NAN_SCALE)
        return {};
    return {pairs[0] | uint32_t(pairs[1]) << 16, pairs[2] | uint32_t(pairs[3]) << 16};
}

#endif
