/* Host and device code share these roundings to 8-bit and 4-bit floats. */
#ifndef KERNELS_DEVICE_SMALL_FLOATS_H
#define KERNELS_DEVICE_SMALL_FLOATS_H

#include "kernels/device/numeric.h"

#define E4M3_MOST 448.0F
#define E2M1_MOST 6.0F

/* Rounds to the nearest value with this many fraction bits, ties to even, from 0 to `most`. Values
 * below 2^least_exponent are evenly spaced. Codes count the values from 0. */
PORTABLE uint8_t small_float_code(float magnitude, int fraction_bits, int least_exponent,
                                  float most) {
    magnitude = magnitude < most ? magnitude : most;
    int exponent = max_i32((int32_t)(float_bits(magnitude) >> 23) - 127, least_exponent);
    /* Adding a number whose last bit is one step makes the processor round. */
    float carrier = bits_float((uint32_t)(exponent - fraction_bits + 23 + 127) << 23);
    uint32_t steps = float_bits(magnitude + carrier) - float_bits(carrier);
    return (uint8_t)(((exponent - least_exponent) << fraction_bits) + steps);
}

PORTABLE uint8_t e4m3_code(float value) {
    return (uint8_t)(small_float_code(fabsf(value), 3, -6, E4M3_MOST) |
                     float_bits(value) >> 31 << 7);
}

PORTABLE uint8_t e2m1_code(float value) {
    return (uint8_t)(small_float_code(fabsf(value), 1, 0, E2M1_MOST) |
                     float_bits(value) >> 31 << 3);
}

PORTABLE float e2m1_value(uint32_t code) {
    uint32_t size = code & 7, bits = size < 2 ? size * 0x3F000000 : (size + 252) << 22;
    return bits_float(bits | (code & 8) << 28);
}

/* Magnitudes are compared as bits, so that a NaN counts as the largest. */
PORTABLE float largest_magnitude(const float *values, size_t count, float so_far) {
    uint32_t largest = float_bits(so_far);
    for (size_t i = 0; i < count; i++) {
        uint32_t bits = float_bits(values[i]) & 0x7FFFFFFF;
        largest = bits > largest ? bits : largest;
    }
    return bits_float(largest);
}

/* In MXFP8, a group of values has e4m3 codes and one scale, 2^(byte - 127). Between these limits
 * every value is a normal bf16 number. The CUDA decoders fold 2^120 into the scale, which is why it
 * may be no larger. */
enum { MXFP8_GROUP = 32, MXFP8_LEAST_SCALE = 127 - 100, MXFP8_SCALE_LIMIT = 127 + 7 };

/* A group with this scale held a value that was not finite, and reads as NaN. */
enum { MXFP8_NAN_SCALE = 255 };

/* Returns the least scale with which the group's largest magnitude does not saturate. */
PORTABLE uint8_t mxfp8_scale(float largest) {
    if (float_bits(largest) >= 0x7F800000)
        return MXFP8_NAN_SCALE;
    /* E4M3_MOST is 1.75 times 2^8, and any larger fraction carries into the exponent. */
    int32_t scale = (int32_t)((float_bits(largest) + 0x1FFFFF) >> 23) - 8;
    return (uint8_t)min_i32(max_i32(scale, MXFP8_LEAST_SCALE), MXFP8_SCALE_LIMIT);
}

PORTABLE uint8_t mxfp8_code(float value, uint8_t scale) {
    if (scale == MXFP8_NAN_SCALE)
        return 0;
    return e4m3_code(value * bits_float((uint32_t)(2 * 127 - scale) << 23));
}

/* `count` is a multiple of MXFP8_GROUP. */
PORTABLE void mxfp8_encode(const float *values, int32_t count, uint8_t *codes, uint8_t *scales) {
    for (int32_t first = 0; first < count; first += MXFP8_GROUP, scales++) {
        *scales = mxfp8_scale(largest_magnitude(values + first, MXFP8_GROUP, 0));
        for (int32_t i = first; i < first + MXFP8_GROUP; i++)
            codes[i] = mxfp8_code(values[i], *scales);
    }
}

/* This holds e4m3_value() of each code. That function multiplies denormal floats, which many
 * processors do slowly. */
extern float e4m3_table[256];

/* The NaN scale reads as infinity, and its codes are zeros. */
static inline void mxfp8_decode(const uint8_t *codes, const uint8_t *scales, int32_t count,
                                float *values) {
    for (int32_t i = 0; i < count; i++)
        values[i] = e4m3_table[codes[i]] * bits_float((uint32_t)scales[i / MXFP8_GROUP] << 23);
}

#endif
