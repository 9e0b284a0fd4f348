/* Quantises activations for the GEMMs of kernels/gemm/scaled. A row is cut into runs of RUN_VALUES,
 * and each run takes RUN_BYTES, scales included. A run depends on its own values alone, so a rank
 * can quantise its shard of a row, and runs cross the link as any other bytes do.
 *
 * `mhc`, `delta` and gated GEMMs can make runs themselves, so that the values need not cross
 * memory. They give the bytes that this operation would make of their plain output. */
#ifndef KERNELS_ROWWISE_QUANTISE_H
#define KERNELS_ROWWISE_QUANTISE_H

#include "kernels/device/dtype.h"
#include "kernels/device/small_floats.h"

enum {
    RUN_VALUES = 128,
    RUN_BYTES = 144,
    OCTET_VALUES = 8,
    RUN_OCTETS = RUN_VALUES / OCTET_VALUES
};

/* This is a run of DTYPE_MXFP8. */
struct mxfp8_run {
    uint8_t codes[RUN_VALUES], scales[RUN_VALUES / MXFP8_GROUP];
    uint8_t zeros[12];
};

enum { NVFP4_TERMS = 2, NVFP4_GROUP = 16, NVFP4_RUN_GROUPS = RUN_VALUES / NVFP4_GROUP };

/* This is a run of DTYPE_NVFP4_PAIR. A value is the sum of two terms, times the run's factor. The
 * first term is the value in NVFP4, and the second is what that left over. Each has e2m1 codes, low
 * nibble first, and e4m3 scales of its own.
 *
 * NVFP4 usually has one factor for a whole tensor, which would make a row depend on other rows. The
 * run's own factor is a power of four instead. Scales have no use for a sign, so the top bits of
 * the first four hold the factor's number, lowest bit first. */
struct nvfp4_run {
    uint32_t codes[NVFP4_TERMS][RUN_OCTETS];
    uint8_t scales[NVFP4_TERMS][NVFP4_RUN_GROUPS];
};

struct quantise_args {
    const void *input;
    const int32_t *row_map; /* If this is set, output row r is made from input row row_map[r]. */
    void *output;           /* [rows][runs][RUN_BYTES] */
    int32_t rows, runs, input_stride;
    /* The input has the device's activation type, or is in runs of DTYPE_NVFP4_PAIR. The output is
     * in runs of either kind. */
    enum dtype input_type, output_type;
};

/* A run with this number held a value that was not finite, and reads as NaN. */
enum { NVFP4_NAN_NUMBER = 15, NVFP4_NUMBER_BITS = 4, NVFP4_LEAST_EXPONENT = -22 };

/* Returns the number of the least factor with which the largest magnitude does not saturate. */
PORTABLE int32_t nvfp4_factor_number(float largest) {
    if (float_bits(largest) >= 0x7F800000)
        return NVFP4_NAN_NUMBER;
    /* The largest scale times the largest code is 1.3125 times 2^11, and any larger fraction
     * carries into the exponent. */
    int32_t exponent = (int32_t)((float_bits(largest) + 0x57FFFF) >> 23) - 127 - 11;
    return min_i32((max_i32(exponent - NVFP4_LEAST_EXPONENT, 0) + 1) / 2, NVFP4_NAN_NUMBER - 1);
}

PORTABLE float nvfp4_factor(int32_t number) {
    uint32_t power = (uint32_t)(127 + NVFP4_LEAST_EXPONENT + 2 * number) << 23;
    return bits_float(number == NVFP4_NAN_NUMBER ? 0x7FC00000 : power);
}

/* The multiplication brings the four top bits together. */
PORTABLE float nvfp4_factor_in(uint32_t first_scales) {
    return nvfp4_factor((int32_t)((first_scales & 0x80808080) * 0x00204081 >> 28));
}

PORTABLE void nvfp4_divide_by_factor(float *values, int32_t count, int32_t number) {
    float inverse = 1 / nvfp4_factor(number);
    for (int32_t i = 0; i < count; i++)
        values[i] = number == NVFP4_NAN_NUMBER ? 0 : values[i] * inverse;
}

/* Returns the scale of a group's term, from the largest magnitude that the term must hold. */
PORTABLE uint8_t nvfp4_scale(float largest) {
    return e4m3_code(largest / E2M1_MOST);
}

/* Returns a scale as a run stores it, with its bit of the factor's number. */
PORTABLE uint8_t nvfp4_scale_byte(uint8_t scale, int32_t number, int32_t term, int32_t group) {
    int32_t top_bit = term == 0 && group < NVFP4_NUMBER_BITS ? number >> group & 1 : 0;
    return (uint8_t)(scale | top_bit << 7);
}

/* Returns a term's codes for eight values, and leaves in their place what it does not hold. */
PORTABLE uint32_t nvfp4_take_term(float *rest, uint8_t scale_code) {
    float scale = e4m3_value(scale_code), inverse = scale > 0 ? 1 / scale : 0;
    uint32_t codes = 0;
    for (int i = 0; i < OCTET_VALUES; i++) {
        uint32_t code = e2m1_code(rest[i] * inverse);
        codes |= code << 4 * i;
        rest[i] -= e2m1_value(code) * scale;
    }
    return codes;
}

PORTABLE void nvfp4_decode_octet(const struct nvfp4_run *run, int32_t octet, float *values) {
    uint32_t first_scales;
    memcpy(&first_scales, run->scales, sizeof first_scales);
    int32_t group = octet * OCTET_VALUES / NVFP4_GROUP;
    float factor = nvfp4_factor_in(first_scales);
    float first = e4m3_value(run->scales[0][group] & 0x7F),
          second = e4m3_value(run->scales[1][group]);
    for (int i = 0; i < OCTET_VALUES; i++)
        values[i] = (e2m1_value(run->codes[0][octet] >> 4 * i & 15) * first +
                     e2m1_value(run->codes[1][octet] >> 4 * i & 15) * second) *
                    factor;
}

/* These encode and decode `runs` runs of either type, in host memory. */
C_LINKAGE void runs_encode(enum dtype type, const float *values, int32_t runs, void *to);
C_LINKAGE void runs_decode(enum dtype type, const void *from, int32_t runs, float *values);

#endif
