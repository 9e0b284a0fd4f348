/* Scalar arithmetic that host and device code share. */
#ifndef KERNELS_DEVICE_NUMERIC_H
#define KERNELS_DEVICE_NUMERIC_H

#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#ifdef __CUDACC__
#define PORTABLE static inline __host__ __device__
#else
#define PORTABLE static inline
#endif

PORTABLE int32_t min_i32(int32_t a, int32_t b) {
    return a < b ? a : b;
}

PORTABLE int32_t max_i32(int32_t a, int32_t b) {
    return a > b ? a : b;
}

PORTABLE int32_t ceil_div(int32_t value, int32_t divisor) {
    return (value + divisor - 1) / divisor;
}

PORTABLE size_t round_up(size_t value, size_t multiple) {
    return (value + multiple - 1) / multiple * multiple;
}

PORTABLE float softplus(float x) {
    return fmaxf(x, 0) + log1pf(expf(-fabsf(x)));
}

PORTABLE uint32_t float_bits(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

PORTABLE float bits_float(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

PORTABLE float bf16_value(uint16_t bits) {
    return bits_float((uint32_t)bits << 16);
}

/* Rounds to nearest, with ties to even. */
PORTABLE uint16_t bf16_round(float value) {
    uint32_t bits = float_bits(value);
    uint32_t rounded = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16;
    return (uint16_t)((bits & 0x7FFFFFFF) > 0x7F800000 ? 0x7FFF : rounded);
}

PORTABLE float f16_value(uint16_t bits) {
    uint32_t sign = (uint32_t)(bits & 0x8000) << 16, rest = (uint32_t)(bits & 0x7FFF) << 13;
    if ((bits & 0x7C00) == 0x7C00)
        return bits_float(sign | 0x7F800000 | rest);
    return bits_float(sign | rest) * 0x1p112F;
}

PORTABLE float e4m3_value(uint8_t bits) {
    if ((bits & 0x7F) == 0x7F)
        return bits_float(0x7FC00000);
    return bits_float((uint32_t)(bits & 0x80) << 24 | (uint32_t)(bits & 0x7F) << 20) * 0x1p120F;
}

/* Every top-k uses this total order: -NaN < -inf < ... < -0 < +0 < ... < +inf < +NaN. */
PORTABLE uint32_t order_key(float value) {
    uint32_t bits = float_bits(value);
    return bits ^ ((uint32_t)((int32_t)bits >> 31) | 0x80000000);
}

/* A larger rank is a better choice; of equal values, the lower index is. No rank is 0. */
PORTABLE uint64_t choice_rank(float value, int32_t index) {
    return (uint64_t)order_key(value) << 32 | (uint32_t)~index;
}

PORTABLE int32_t choice_index(uint64_t rank) {
    return (int32_t) ~(uint32_t)rank;
}

/* This is SplitMix64's finaliser, a bijection that spreads every input bit over the result. */
PORTABLE uint64_t scramble(uint64_t value) {
    value = (value ^ value >> 30) * 0xBF58476D1CE4E5B9;
    value = (value ^ value >> 27) * 0x94D049BB133111EB;
    return value ^ value >> 31;
}

/* Returns number `counter` of the pseudo-random sequence that `key` names. */
PORTABLE uint64_t counted_bits(uint64_t key, uint64_t counter) {
    return scramble(key + (counter + 1) * 0x9E3779B97F4A7C15);
}

/* Returns that number as a roughly normal deviate, for test data. */
PORTABLE float counted_normal(uint64_t key, uint64_t counter) {
    uint64_t bits = counted_bits(key, counter);
    int32_t sum = 0;
    for (int i = 0; i < 4; i++)
        sum += (int16_t)(bits >> 16 * i);
    return (float)sum * (1.7320508F / 65536);
}

#endif
