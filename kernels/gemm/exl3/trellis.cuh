/* How CUDA holds a trellis, and how it becomes float16 operands.
 *
 * A run of outputs is cut into blocks of 64 inputs, and a block into eight strips of 16 outputs,
 * which are the A operand. Lane 4g + t takes values 32g to 32g + 31 of the strip's tile t: outputs
 * g and g + 8 for that tile's inputs. They fill `bits` whole words, which lie as [word][lane], and
 * their first states begin in the last word of lane 4(g - 1) + t. So every shift is a constant.
 *
 * Values come sixteen at a time, for a pair of MMA steps. In pair p, the first step takes the
 * tile's inputs 4p to 4p + 3, and the second those 8 further on. */
#ifndef KERNELS_GEMM_EXL3_TRELLIS_CUH
#define KERNELS_GEMM_EXL3_TRELLIS_CUH

#include "kernels/device/cuda/tensor_core.cuh"
#include "kernels/gemm/exl3/exl3.h"

constexpr int BLOCK_TILES = 4, BLOCK_INPUTS = BLOCK_TILES * EXL3_TILE;

/* This decodes the codebooks `3inst` and `mcg`. */
struct folding_codebook {
    /* This codebook keeps the logic unit busier than the multiplier, so the latter cuts states out
     * of their words where it can. */
    static constexpr bool CUTS_BY_PRODUCT = true;
    uint32_t multiplier, increment;

    __device__ explicit folding_codebook(exl3_codebook codebook)
        : multiplier(codebook_multiplier(codebook)), increment(codebook_increment(codebook)) {
    }

    __device__ uint32_t values(uint32_t low_state, uint32_t high_state) const {
        return __byte_perm(fold(low_state), fold(high_state), 0x5410);
    }

  private:
    /* Returns the sum of the hash's halves, in both halves. */
    __device__ uint32_t fold(uint32_t state) const {
        uint32_t halves, sum;
        asm("lop3.b32 %0, %1, %2, %3, 0x6A;"
            : "=r"(halves)
            : "r"(state * multiplier + increment), "n"(FOLD_MASK), "n"(FOLD_FLIPS));
        asm("{ .reg .b16 l, h; .reg .b32 a, b; mov.b32 {l, h}, %1; mov.b32 a, {l, l}; "
            "mov.b32 b, {h, h}; add.rn.f16x2 %0, a, b; }"
            : "=r"(sum)
            : "r"(halves));
        return sum;
    }
};

struct mul1_codebook {
    static constexpr bool CUTS_BY_PRODUCT = false;

    __device__ explicit mul1_codebook(exl3_codebook) {
    }

    __device__ uint32_t values(uint32_t low_state, uint32_t high_state) const {
        uint32_t pair;
        asm("fma.rn.f16x2 %0, %1, %2, %3;"
            : "=r"(pair)
            : "r"(__byte_perm(byte_sum(low_state), byte_sum(high_state), 0x5410)),
              "r"(MUL1_SLOPE * 0x10001U), "r"(MUL1_OFFSET * 0x10001U));
        return pair;
    }

  private:
    /* Returns the sum of the hash's bytes plus 1024, as a float16. */
    __device__ static uint32_t byte_sum(uint32_t state) {
        return __dp4a(state * codebook_multiplier(CODEBOOK_MUL1), 0x01010101U, 0x6400U);
    }
};

/* This holds the calling lane's words of one strip. */
template <int BITS>
class lane_codes {
  public:
    static constexpr int STRIP_WORDS = BITS * WARP;

    __device__ explicit lane_codes(const uint32_t *strip) {
        words[0] = strip[(BITS - 1) * WARP + (lane_index() + WARP - 4) % WARP];
#pragma unroll
        for (int i = 0; i < BITS; i++)
            words[i + 1] = strip[i * WARP + lane_index()];
    }

    template <class Codebook>
    __device__ uint4 operand(const Codebook &codebook, int pair, int step) const {
        auto two = [&](int offset) {
            int value = 16 * pair + 2 * step + offset;
            return codebook.values(state<Codebook>(value), state<Codebook>(value + 1));
        };
        return {two(0), two(4), two(8), two(12)};
    }

  private:
    uint32_t words[BITS + 1];

    /* States that lie whole bytes apart share a shift. */
    template <class Codebook>
    __device__ uint32_t state(int value) const {
        int end = (value + 1) * BITS, word = (end + 31) / 32, shift = 32 * word - end;
        int bytes = shift < 24 ? shift / 8 : 0;
        uint32_t window = __funnelshift_r(words[word], words[word - 1], shift - 8 * bytes);
        if (Codebook::CUTS_BY_PRODUCT && bytes != 1)
            return __dp2a_lo(window, bytes == 0 ? 0x001U : 0x100U, 0U);
        return __byte_perm(window, 0, 0x4410 + 0x11 * bytes);
    }
};

#endif
