/* How CUDA holds a matrix, and how each format becomes bf16 operands.
 *
 * A matrix is cut into strips of 16 outputs (in a gated matrix: 8 of the gate above the same 8 of
 * up), and a strip into blocks of 64 inputs, which follow one another in memory. Two global scales
 * a matrix, for the strips' upper and lower halves, come after all the blocks.
 *
 * A block is four MMA steps with the weights as the A operand. Lane 4g + t owns inputs 16t to
 * 16t + 15 of the block and gives four to each step, so it reads a row's activations as 32
 * consecutive bytes and needs one NVFP4 scale a row. This fixes the order of every output's sum:
 * blocks ascending, steps ascending, one chain from zero, and the global scale at the end. */
#ifndef KERNELS_LINEAR_PACKED_CUH
#define KERNELS_LINEAR_PACKED_CUH

#include "kernels/cuda/tensor_core.cuh"
#include "kernels/linear/matrix.h"

constexpr int STRIP_OUTPUTS = 16, BLOCK_INPUTS = 64, LANE_INPUTS = 16;

/* The A operands of two steps: those that use 8 consecutive activations of each lane. */
struct step_pair {
    uint4 first, second;
};

/* From four pairs of weights of the upper row and four of the lower. */
__device__ inline step_pair interleave(uint4 upper, uint4 lower) {
    return {{upper.x, lower.x, upper.y, lower.y}, {upper.z, lower.z, upper.w, lower.w}};
}

__device__ inline uint32_t multiply_pairs(uint32_t a, uint32_t b) {
    uint32_t product;
    asm("mul.rn.bf16x2 %0, %1, %2;" : "=r"(product) : "r"(a), "r"(b));
    return product;
}

/* Each format has:
 *     BYTES     of a block
 *     FACTOR    what its decoded weights must be multiplied by; it goes into the global scale
 *     decode    the calling lane's part of steps 2 * pair and 2 * pair + 1
 *     encode    one row's LANE_INPUTS weights from `first_input` on, into lane `lane`'s place in
 * the upper or lower half of a block */

struct packed_bf16 {
    static constexpr int BYTES = 2048;
    static constexpr float FACTOR = 1;

    __device__ static step_pair decode(const uint8_t *block, int pair) {
        const uint8_t *mine = block + pair * 1024 + lane_index() * 16;
        return {load16(mine), load16(mine + 512)};
    }

    __device__ static bf16 rounded(const matrix_rows &source, size_t at) {
        if (source.format == FORMAT_F32)
            return bf16_round(static_cast<const float *>(source.values)[at]);
        uint16_t bits = static_cast<const uint16_t *>(source.values)[at];
        return source.format == FORMAT_F16 ? bf16_round(f16_value(bits)) : bits;
    }

    __device__ static void encode(uint8_t *block, int lane, int half, const matrix_rows &source,
                                  int row, int first_input) {
        size_t at = size_t(row) * source.inputs + first_input;
        for (int i = 0; i < LANE_INPUTS / 2; i++)
            *reinterpret_cast<uint32_t *>(block + i / 2 * 512 + lane * 16 + i % 2 * 8 + half * 4) =
                rounded(source, at + 2 * i) | uint32_t(rounded(source, at + 2 * i + 1)) << 16;
    }
};

/* Shifted into a bf16's fields, an e4m3 code reads as its value over 2^120. The scale, times 2^120,
 * is kept as the sum of two bf16s, so that a weight is rounded to bf16 once. */
struct packed_fp8 {
    static constexpr int CODE_BYTES = 1024, BYTES = CODE_BYTES + 16;
    static constexpr float FACTOR = 1;

    /* Of the codes in bytes 1 and 3. */
    __device__ static uint32_t weights(uint32_t codes, uint32_t scale) {
        uint32_t small = (codes & 0x80008000) | (codes >> 4 & 0x07F007F0), pair;
        asm("fma.rn.bf16x2 %0, %1, %2, %3;"
            : "=r"(pair)
            : "r"(small), "r"(__byte_perm(scale, 0, 0x1010)),
              "r"(multiply_pairs(small, __byte_perm(scale, 0, 0x3232))));
        return pair;
    }

    __device__ static uint4 row(uint32_t first, uint32_t second, uint32_t scale) {
        return {weights(first << 8, scale), weights(first, scale), weights(second << 8, scale),
                weights(second, scale)};
    }

    __device__ static step_pair decode(const uint8_t *block, int pair) {
        uint4 codes = load16(block + pair * 512 + lane_index() * 16);
        uint2 scales = *reinterpret_cast<const uint2 *>(block + CODE_BYTES);
        return interleave(row(codes.x, codes.y, scales.x), row(codes.z, codes.w, scales.y));
    }

    __device__ static void encode(uint8_t *block, int lane, int half, const matrix_rows &source,
                                  int row, int first_input) {
        const uint32_t *codes = static_cast<const uint32_t *>(source.values) +
                                (size_t(row) * source.inputs + first_input) / 4;
        for (int i = 0; i < 4; i++)
            *reinterpret_cast<uint32_t *>(block + i / 2 * 512 + lane * 16 + half * 8 + i % 2 * 4) =
                __byte_perm(codes[i], 0, 0x3120);
        if (lane != 0)
            return;
        size_t at =
            size_t(row / FP8_ROWS) * (source.inputs / FP8_INPUTS) + first_input / FP8_INPUTS;
        float scale = static_cast<const float *>(source.scales)[at] * 0x1p120F;
        reinterpret_cast<uint32_t *>(block + CODE_BYTES)[half] =
            pack_pair(scale, scale - bf16_value(to_bf16(scale)));
    }
};

/* In bits 15 and 8 to 6 of a bf16, an e2m1 code reads as its value over 2^126. A word holds four
 * codes in each half, placed so that few shifts bring them there. A scale is kept as the five low
 * exponent bits and three mantissa bits of its magnitude times 2^118, a form without subnormals;
 * its sign goes into the codes, and a scale of zero clears them. The product is exact. */
struct packed_nvfp4 {
    static constexpr int CODE_BYTES = 512, BYTES = CODE_BYTES + 64;
    static constexpr float FACTOR = 0x1p8F;
    static constexpr uint32_t SIGNS = 0x80008000, MAGNITUDES = 0x01C001C0;

    __device__ static uint4 row(uint32_t codes, uint32_t scale) {
        return {multiply_pairs(codes & (SIGNS | MAGNITUDES), scale),
                multiply_pairs(codes << 3 & (SIGNS | MAGNITUDES), scale),
                multiply_pairs((codes << 1 & SIGNS) | (codes << 6 & MAGNITUDES), scale),
                multiply_pairs((codes << 2 & SIGNS) | (codes >> 3 & MAGNITUDES), scale)};
    }

    __device__ static step_pair decode(const uint8_t *block, int pair) {
        uint4 codes = load16(block + lane_index() * 16);
        uint32_t scales = reinterpret_cast<const uint16_t *>(block + CODE_BYTES)[lane_index()];
        return interleave(row(pair ? codes.y : codes.x, __byte_perm(scales, 7, 0x4040) << 4),
                          row(pair ? codes.w : codes.z, __byte_perm(scales, 7, 0x4141) << 4));
    }

    __device__ static uint32_t arranged(uint32_t nibbles) {
        constexpr int SIGN_BIT[4] = {15, 12, 14, 13}, MAGNITUDE_BIT[4] = {6, 3, 0, 9};
        uint32_t word = 0;
#pragma unroll
        for (int i = 0; i < 8; i++) {
            uint32_t code = nibbles >> 4 * i;
            word |= ((code >> 3 & 1) << SIGN_BIT[i / 2] | (code & 7) << MAGNITUDE_BIT[i / 2])
                    << i % 2 * 16;
        }
        return word;
    }

    __device__ static void encode(uint8_t *block, int lane, int half, const matrix_rows &source,
                                  int row, int first_input) {
        size_t group = (size_t(row) * source.inputs + first_input) / NVFP4_INPUTS;
        uint8_t scale = static_cast<const uint8_t *>(source.scales)[group];
        for (int i = 0; i < 2; i++) {
            uint32_t nibbles = static_cast<const uint32_t *>(source.values)[2 * group + i];
            *reinterpret_cast<uint32_t *>(block + lane * 16 + half * 8 + i * 4) =
                scale & 0x7F ? arranged(scale & 0x80 ? nibbles ^ 0x88888888 : nibbles) : 0;
        }
        block[CODE_BYTES + lane * 2 + half] =
            uint8_t(float_bits(e4m3_value(scale & 0x7F) * 0x1p118F) >> 20);
    }
};

/* Calls `action` with a value of the packed type that holds `format`. */
template <class Action>
auto with_packing(matrix_format format, Action action) {
    if (format == FORMAT_NVFP4)
        return action(packed_nvfp4{});
    return format == FORMAT_FP8 ? action(packed_fp8{}) : action(packed_bf16{});
}

inline int block_bytes(matrix_format format) {
    return with_packing(format, [](auto packing) { return decltype(packing)::BYTES; });
}

inline int matrix_strips(const matrix &m) {
    return ceil_div(m.outputs, m.gated ? STRIP_OUTPUTS / 2 : STRIP_OUTPUTS);
}

/* Of one of the `count` matrices. */
inline size_t packed_bytes(const matrix &m) {
    return size_t(matrix_strips(m)) * (m.inputs / BLOCK_INPUTS) * block_bytes(m.format);
}

/* [count][2] */
inline float *global_scales(const matrix &m) {
    return reinterpret_cast<float *>(static_cast<uint8_t *>(m.data) + packed_bytes(m) * m.count);
}

#endif
