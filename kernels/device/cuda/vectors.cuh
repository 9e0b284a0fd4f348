/* Kernels share these helpers for bf16 values in registers, and these scalar functions. */
#ifndef KERNELS_DEVICE_CUDA_VECTORS_CUH
#define KERNELS_DEVICE_CUDA_VECTORS_CUH

#include "kernels/device/numeric.h"

using bf16 = uint16_t;

constexpr float LOG2_E = 1.4426950408889634F;

__device__ inline uint32_t pack_pair(float low, float high) {
    uint32_t pair;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

/* Packs two values as float16, which saturates. */
__device__ inline uint32_t pack_halves(float low, float high) {
    uint32_t pair;
    asm("cvt.rn.satfinite.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

__device__ inline bf16 to_bf16(float value) {
    return bf16(pack_pair(value, 0));
}

__device__ inline float low_of(uint32_t pair) {
    return __uint_as_float(pair << 16);
}

__device__ inline float high_of(uint32_t pair) {
    return __uint_as_float(pair & 0xFFFF0000);
}

/* An octet is eight consecutive values, which are one 16-byte access in bf16. */
struct octet {
    float values[8];

    __device__ float &operator[](int i) {
        return values[i];
    }
    __device__ float operator[](int i) const {
        return values[i];
    }
};

__device__ inline octet unpack(uint4 v) {
    return {{low_of(v.x), high_of(v.x), low_of(v.y), high_of(v.y), low_of(v.z), high_of(v.z),
             low_of(v.w), high_of(v.w)}};
}

__device__ inline uint4 pack(const octet &v) {
    return {pack_pair(v[0], v[1]), pack_pair(v[2], v[3]), pack_pair(v[4], v[5]),
            pack_pair(v[6], v[7])};
}

__device__ inline uint4 load16(const void *from) {
    return *static_cast<const uint4 *>(from);
}

/* This load goes past L1, which only a wait for the kernel before is sure to have cleared. */
__device__ inline uint4 load_fresh(const void *from) {
    return __ldcg(static_cast<const uint4 *>(from));
}

__device__ inline void store16(void *to, uint4 value) {
    *static_cast<uint4 *>(to) = value;
}

/* `policy` is as l2_policy() gives it. */
__device__ inline void store16(void *to, uint4 value, uint64_t policy) {
    asm volatile("st.global.L2::cache_hint.v4.b32 [%0], {%1, %2, %3, %4}, %5;" ::"l"(to),
                 "r"(value.x), "r"(value.y), "r"(value.z), "r"(value.w), "l"(policy)
                 : "memory");
}

__device__ inline void store8(void *to, uint2 value, uint64_t policy) {
    asm volatile("st.global.L2::cache_hint.v2.b32 [%0], {%1, %2}, %3;" ::"l"(to), "r"(value.x),
                 "r"(value.y), "l"(policy)
                 : "memory");
}

__device__ inline octet load_octet(const bf16 *from) {
    return unpack(load16(from));
}

__device__ inline octet load_octet(const float *from) {
    float4 a = *reinterpret_cast<const float4 *>(from);
    float4 b = *reinterpret_cast<const float4 *>(from + 4);
    return {{a.x, a.y, a.z, a.w, b.x, b.y, b.z, b.w}};
}

__device__ inline void store_octet(float *to, const octet &x) {
    reinterpret_cast<float4 *>(to)[0] = {x[0], x[1], x[2], x[3]};
    reinterpret_cast<float4 *>(to)[1] = {x[4], x[5], x[6], x[7]};
}

__device__ inline void add_scaled(octet &sum, float scale, const octet &x) {
#pragma unroll
    for (int i = 0; i < 8; i++)
        sum[i] = fmaf(scale, x[i], sum[i]);
}

__device__ inline float add_squares(float sum, const octet &x) {
#pragma unroll
    for (int i = 0; i < 8; i++)
        sum = fmaf(x[i], x[i], sum);
    return sum;
}

/* This is the last step of an RMS norm. */
__device__ inline octet weighted(octet x, float inverse_rms, const octet &weight) {
#pragma unroll
    for (int i = 0; i < 8; i++)
        x[i] = weight[i] * (x[i] * inverse_rms);
    return x;
}

__device__ inline octet weighted(octet x, float inverse_rms, const float *weight) {
    return weighted(x, inverse_rms, load_octet(weight));
}

__device__ inline float fast_exp2(float x) {
    float power;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x));
    return power;
}

__device__ inline float fast_inverse(float x) {
    float inverse;
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(inverse) : "f"(x));
    return inverse;
}

/* The result is good to about one part in 2,000. */
__device__ inline float fast_tanh(float x) {
    asm("tanh.approx.f32 %0, %0;" : "+f"(x));
    return x;
}

__device__ inline float sigmoid(float x) {
    return fast_inverse(1 + fast_exp2(-LOG2_E * x));
}

#endif
