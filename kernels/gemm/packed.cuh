/* This is how CUDA holds a matrix, and how each format becomes bf16 operands.
 *
 * A matrix is cut along N into panels of 64 outputs, and a panel along K into blocks, which
 * follow one another in memory. Each matrix has two global scales, which come after all the
 * blocks.
 *
 * The weights are the MMA's A operand, and a panel is four strips of 16 rows. Row g of strip s
 * is output 8g + 2s and row g + 8 is the next, so that a lane ends with eight neighbours and
 * stores them at once. A gated matrix has 32 outputs a panel, and those rows are the gate and up
 * of output 4g + s.
 *
 * A step is one MMA, 16 deep. Lane 4g + t owns quarter t of a block's inputs and gives four to
 * each step, so it reads a row's activations 16 bytes at a time, for a pair of steps.
 *
 * Order of sums: every output is one chain from zero, with blocks ascending and steps ascending,
 * and the global scale comes at the end. */
#ifndef KERNELS_GEMM_PACKED_CUH
#define KERNELS_GEMM_PACKED_CUH

#include "kernels/device/cuda/small_floats.cuh"
#include "kernels/device/cuda/tensor_core.cuh"
#include "kernels/gemm/panels.h"

constexpr int PANEL_STRIPS = 4, PAIR_K = 32;

struct step_pair {
    uint4 first, second;
};

/* Builds two A operands from four pairs of weights of the upper row and four of the lower. */
__device__ inline step_pair interleave(uint4 upper, uint4 lower) {
    return {{upper.x, lower.x, upper.y, lower.y}, {upper.z, lower.z, upper.w, lower.w}};
}

/* Returns one half of a pair twice, which costs nothing as an operand of multiply_pairs(). */
template <int HALF>
__device__ inline uint32_t doubled(uint32_t pair) {
    uint16_t halves[2];
    asm("mov.b32 {%0, %1}, %2;" : "=h"(halves[0]), "=h"(halves[1]) : "r"(pair));
    asm("mov.b32 %0, {%1, %1};" : "=r"(pair) : "h"(halves[HALF]));
    return pair;
}

/* This says where a quarter of one row's block of weights belongs. */
struct weight_place {
    int strip, lane, half;
    bool gated;
};

/* Each format has:
 *     K, BYTES  of a block
 *     FACTOR         what its decoded weights must be multiplied by; it goes into the global scale
 *     decode         the calling lane's part of one strip's steps 2 * pair and 2 * pair + 1
 *     encode         K / 4 weights of a row, from `first_input` on */

struct packed_bf16 {
    static constexpr int K = BF16_BLOCK_K, BYTES = BF16_BLOCK_BYTES,
                         STRIP_BYTES = BYTES / PANEL_STRIPS;
    static constexpr float FACTOR = 1;

    __device__ static step_pair decode(const uint8_t *block, int strip, int, bool) {
        const uint8_t *mine = block + strip * STRIP_BYTES + lane_index() * 16;
        return {load16(mine), load16(mine + 512)};
    }

    __device__ static bf16 rounded(const matrix_rows &source, size_t at) {
        if (source.format == FORMAT_F32)
            return bf16_round(static_cast<const float *>(source.values)[at]);
        uint16_t bits = static_cast<const uint16_t *>(source.values)[at];
        return source.format == FORMAT_F16 ? bf16_round(f16_value(bits)) : bits;
    }

    __device__ static void encode(uint8_t *block, weight_place to, const matrix_rows &source,
                                  int row, int first_input) {
        size_t at = size_t(row) * source.inputs + first_input;
        uint8_t *mine = block + to.strip * STRIP_BYTES + to.lane * 16 + to.half * 4;
        for (int i = 0; i < 4; i++)
            *reinterpret_cast<uint32_t *>(mine + i / 2 * 512 + i % 2 * 8) =
                rounded(source, at + 2 * i) | uint32_t(rounded(source, at + 2 * i + 1)) << 16;
    }
};

/* Shifted into a bf16's fields, an e4m3 code reads as its value over 2^120. The scale, times 2^120,
 * is kept as the sum of two bf16s, so that a weight is rounded to bf16 once. */
struct packed_fp8 {
    static constexpr int K = CODED_BLOCK_K, CODE_BYTES = 4096, BYTES = FP8_BLOCK_BYTES;
    static constexpr float FACTOR = 1;

    /* A block has a scale for each FP8_ROWS outputs, of the gate and of up. */
    __device__ static int scale_offset(int lane, int half, bool gated) {
        return CODE_BYTES + 4 * (gated ? lane / 8 * 2 + half : lane / 4);
    }

    /* A word's first two weights are in its even bytes, and the other two in its odd ones. */
    __device__ static uint4 unscaled(uint32_t first, uint32_t second) {
        return {unscaled_e4m3<0, 2>(first), unscaled_e4m3<1, 3>(first), unscaled_e4m3<0, 2>(second),
                unscaled_e4m3<1, 3>(second)};
    }

    __device__ static uint32_t weights(uint32_t small, uint32_t scale) {
        uint32_t pair;
        asm("fma.rn.bf16x2 %0, %1, %2, %3;"
            : "=r"(pair)
            : "r"(small), "r"(doubled<0>(scale)), "r"(multiply_pairs(small, doubled<1>(scale))));
        return pair;
    }

    __device__ static uint4 row(uint32_t first, uint32_t second, const uint8_t *scale_at) {
        uint32_t scale = *reinterpret_cast<const uint32_t *>(scale_at);
        uint4 small = unscaled(first, second);
        return {weights(small.x, scale), weights(small.y, scale), weights(small.z, scale),
                weights(small.w, scale)};
    }

    __device__ static uint4 load_codes(const uint8_t *block, int strip, int pair) {
        return load16(block + strip * 1024 + pair * 512 + lane_index() * 16);
    }

    __device__ static step_pair decode(const uint8_t *block, int strip, int pair, bool gated) {
        uint4 codes = load_codes(block, strip, pair);
        return interleave(row(codes.x, codes.y, block + scale_offset(lane_index(), 0, gated)),
                          row(codes.z, codes.w, block + scale_offset(lane_index(), 1, gated)));
    }

    __device__ static float stored_scale(const matrix_rows &source, int row, int input) {
        size_t at = size_t(row / FP8_ROWS) * (source.inputs / FP8_INPUTS) + input / FP8_INPUTS;
        return static_cast<const float *>(source.scales)[at];
    }

    __device__ static void store_codes(uint8_t *block, weight_place to, const matrix_rows &source,
                                       int row, int first_input) {
        const uint32_t *codes = static_cast<const uint32_t *>(source.values) +
                                (size_t(row) * source.inputs + first_input) / 4;
        uint8_t *mine = block + to.strip * 1024 + to.lane * 16 + to.half * 8;
        for (int i = 0; i < 4; i++)
            *reinterpret_cast<uint32_t *>(mine + i / 2 * 512 + i % 2 * 4) =
                __byte_perm(codes[i], 0, 0x3120);
    }

    __device__ static void encode(uint8_t *block, weight_place to, const matrix_rows &source,
                                  int row, int first_input) {
        store_codes(block, to, source, row, first_input);
        if (to.lane % 4 != 0 || row % FP8_ROWS != 0)
            return;
        float scale = stored_scale(source, row, first_input) * 0x1p120F;
        *reinterpret_cast<uint32_t *>(block + scale_offset(to.lane, to.half, to.gated)) =
            pack_pair(scale, scale - bf16_value(to_bf16(scale)));
    }
};

/* The codes lie as FP8's do. A scale is kept as the exponent field of itself times 2^120, and the
 * product is exact. Two lanes share a scale. */
struct packed_mxfp8 {
    static constexpr int K = CODED_BLOCK_K, BYTES = MXFP8_BLOCK_BYTES;
    static constexpr float FACTOR = 1;

    /* Returns the offset of the upper row's scale, which the lower row's follows. */
    __device__ static int scale_offset(int strip, int lane) {
        return packed_fp8::CODE_BYTES + lane / 2 * 8 + strip * 2;
    }

    __device__ static uint4 row(uint32_t first, uint32_t second, uint32_t scale) {
        uint4 small = packed_fp8::unscaled(first, second);
        return {multiply_pairs(small.x, scale), multiply_pairs(small.y, scale),
                multiply_pairs(small.z, scale), multiply_pairs(small.w, scale)};
    }

    __device__ static step_pair decode(const uint8_t *block, int strip, int pair, bool) {
        uint4 codes = packed_fp8::load_codes(block, strip, pair);
        uint32_t exponents =
            *reinterpret_cast<const uint16_t *>(block + scale_offset(strip, lane_index()));
        uint32_t scales = __byte_perm(exponents, 0, 0x4140) << 7;
        return interleave(row(codes.x, codes.y, doubled<0>(scales)),
                          row(codes.z, codes.w, doubled<1>(scales)));
    }

    __device__ static void encode(uint8_t *block, weight_place to, const matrix_rows &source,
                                  int row, int first_input) {
        packed_fp8::store_codes(block, to, source, row, first_input);
        size_t group = (size_t(row) * source.inputs + first_input) / MXFP8_INPUTS;
        if (first_input % MXFP8_INPUTS == 0)
            block[scale_offset(to.strip, to.lane) + to.half] =
                static_cast<const uint8_t *>(source.scales)[group] + 120;
    }
};

/* In bits 15 and 8 to 6 of a bf16, an e2m1 code reads as its value over 2^126. A word holds four
 * codes in each half: three that a shift brings there, and one in the bits left over, which one
 * multiplication spreads.
 *
 * A scale is kept as the five low exponent bits and three mantissa bits of its magnitude times
 * 2^118, a form without subnormals; its sign goes into the codes, and a scale of zero clears them.
 * A word holds two strips' scales, the odd strip's rotated by 8 bits. The product is exact. */
struct packed_nvfp4 {
    static constexpr int K = CODED_BLOCK_K, CODE_BYTES = 2048, BYTES = NVFP4_BLOCK_BYTES;
    static constexpr float FACTOR = 0x1p8F;
    static constexpr uint32_t FIELDS = 0x81C081C0;

    __device__ static int code_offset(int strip, int pair, int lane) {
        return strip / 2 * 1024 + pair * 512 + lane * 16 + strip % 2 * 8;
    }

    __device__ static uint4 row(uint32_t codes, uint32_t scale) {
        return {multiply_pairs(codes & FIELDS, scale), multiply_pairs(codes << 3 & FIELDS, scale),
                multiply_pairs(codes << 6 & FIELDS, scale),
                multiply_pairs((codes >> 10 & 0x001B001B) * 0x4108 & FIELDS, scale)};
    }

    __device__ static step_pair decode(const uint8_t *block, int strip, int pair, bool) {
        uint2 codes =
            *reinterpret_cast<const uint2 *>(block + code_offset(strip, pair, lane_index()));
        uint32_t word =
            reinterpret_cast<const uint32_t *>(block + CODE_BYTES)[strip / 2 * WARP + lane_index()];
        uint32_t scales = (__funnelshift_r(word, word, strip % 2 * 8) & 0x0FF00FF0) | 0x70007000;
        return interleave(row(codes.x, doubled<0>(scales)), row(codes.y, doubled<1>(scales)));
    }

    __device__ static uint32_t arranged(uint32_t nibbles) {
        constexpr int BITS[4][4] = {{6, 7, 8, 15}, {3, 4, 5, 12}, {0, 1, 2, 9}, {13, 14, 10, 11}};
        uint32_t word = 0;
#pragma unroll
        for (int i = 0; i < 32; i++)
            word |= (nibbles >> i & 1) << (BITS[i / 8][i % 4] + i / 4 % 2 * 16);
        return word;
    }

    __device__ static void encode(uint8_t *block, weight_place to, const matrix_rows &source,
                                  int row, int first_input) {
        size_t group = (size_t(row) * source.inputs + first_input) / NVFP4_INPUTS;
        uint8_t scale = static_cast<const uint8_t *>(source.scales)[group];
        for (int i = 0; i < 2; i++) {
            uint32_t nibbles = static_cast<const uint32_t *>(source.values)[2 * group + i];
            *reinterpret_cast<uint32_t *>(block + code_offset(to.strip, i, to.lane) + to.half * 4) =
                scale & 0x7F ? arranged(scale & 0x80 ? nibbles ^ 0x88888888 : nibbles) : 0;
        }
        uint32_t bits = float_bits(e4m3_value(scale & 0x7F) * 0x1p118F) >> 20 & 0xFF;
        atomicOr(reinterpret_cast<uint32_t *>(block + CODE_BYTES) + to.strip / 2 * WARP + to.lane,
                 __funnelshift_l(bits, bits, 4 + 16 * to.half + to.strip % 2 * 8));
    }
};

template <class Packing>
constexpr bool IS_PLAIN = Packing::BYTES == packed_bf16::BYTES;

/* Calls `action` with a value of the packed type that holds `format`. */
template <class Action>
auto with_packing(matrix_format format, Action action) {
    if (format == FORMAT_NVFP4)
        return action(packed_nvfp4{});
    if (format == FORMAT_MXFP8)
        return action(packed_mxfp8{});
    return format == FORMAT_FP8 ? action(packed_fp8{}) : action(packed_bf16{});
}

/* The scales lie as [count][2]. */
inline float *global_scales(const matrix &m) {
    return reinterpret_cast<float *>(static_cast<uint8_t *>(m.data) + packed_bytes(&m) * m.count);
}

#endif
