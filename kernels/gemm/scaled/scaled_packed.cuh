/* This is how CUDA holds a matrix that takes quantised inputs. Its panels, blocks and strips, and
 * their sizes, are those of packed.cuh. Within a block, the codes lie as the MMA's registers do, so
 * nothing is decoded.
 *
 * Order of sums: a run of inputs takes four MMAs, in one chain from zero. For FP8 and MXFP8 they
 * are the run's quarters. For NVFP4 they are its halves with the inputs' first term, and then with
 * their second. Each run's result is multiplied by its factor and added to the output's sum in one
 * fused step, with runs ascending. The global scale comes at the end. */
#ifndef KERNELS_GEMM_SCALED_SCALED_PACKED_CUH
#define KERNELS_GEMM_SCALED_SCALED_PACKED_CUH

#include "kernels/gemm/packed.cuh"
#include "kernels/gemm/scaled/scaled_mma.cuh"
#include "kernels/rowwise/quantise.h"

constexpr int RUN_STEPS = 4, FRAGMENT_BYTES = WARP * sizeof(uint4);

/* This is a lane's share of one run of eight rows: a B operand and its scales for each MMA. */
struct input_run {
    uint2 codes[RUN_STEPS];
    uint32_t scales[RUN_STEPS];
    float factors[2]; /* NVFP4 has these, for the two rows whose sums the lane holds. */
};

/* Each format has K, BYTES, FACTOR and encode() as in packed.cuh, and:
 *     strip        a lane's share of one run of a strip, which it loads from two blocks
 *     load_scales  completes an input_run from the 16 bytes that follow a run's codes
 *     add_run      adds the product of the two to a lane's sums */

/* Stores a quarter of a row's block, which is WORDS words of codes, in a strip's A operands. */
template <int WORDS>
__device__ inline void store_fragments(uint8_t *block, weight_place to, const uint32_t *words) {
    constexpr int STEPS = 4 * WORDS / MMA_WORDS;
    for (int i = 0; i < WORDS; i++) {
        int word = to.lane % 4 * WORDS + i;
        fragment_place place = a_word_place(to.lane / 4 + 8 * to.half, word % MMA_WORDS);
        auto *operand = block + (to.strip * STEPS + word / MMA_WORDS) * FRAGMENT_BYTES;
        reinterpret_cast<uint32_t *>(operand)[4 * place.lane + place.reg] = words[i];
    }
}

/* Both 8-bit formats have these codes, and take MXFP8 inputs. */
struct scaled_e4m3 {
    static constexpr int K = CODED_BLOCK_K, CODE_BYTES = packed_fp8::CODE_BYTES;
    static constexpr float FACTOR = 1;

    __device__ static uint4 load_codes(const uint8_t *block, int strip, int step) {
        return load16(block + (2 * strip + step) * FRAGMENT_BYTES + lane_index() * 16);
    }

    __device__ static void store_codes(uint8_t *block, weight_place to, const matrix_rows &source,
                                       int row, int first_input) {
        store_fragments<4>(block, to,
                           static_cast<const uint32_t *>(source.values) +
                               (size_t(row) * source.inputs + first_input) / 4);
    }

    __device__ static void load_scales(input_run &run, const uint8_t *scales) {
        uint32_t word = *reinterpret_cast<const uint32_t *>(scales);
#pragma unroll
        for (int step = 0; step < RUN_STEPS; step++)
            run.scales[step] = word >> 8 * step & 0xFF;
    }
};

/* The MMAs take the weights unscaled, and a run's factor is its weights' float32 scale. */
struct scaled_fp8 : scaled_e4m3 {
    static constexpr int BYTES = FP8_BLOCK_BYTES;
    static_assert(int(FP8_INPUTS) == int(RUN_VALUES));

    struct strip {
        uint4 codes[RUN_STEPS];
        float factors[2];

        __device__ void load(const uint8_t *blocks, int strip, bool gated) {
#pragma unroll
            for (int step = 0; step < RUN_STEPS; step++)
                codes[step] = load_codes(blocks + step / 2 * BYTES, strip, step % 2);
#pragma unroll
            for (int half = 0; half < 2; half++)
                factors[half] = *reinterpret_cast<const float *>(
                    blocks + packed_fp8::scale_offset(lane_index(), half, gated));
        }
    };

    __device__ static void add_run(float (&sums)[4], const strip &weights, const input_run &run) {
        constexpr uint32_t SCALE_OF_ONE = 127;
        float chain[4] = {};
#pragma unroll
        for (int step = 0; step < RUN_STEPS; step++)
            mma_mxfp8(chain, weights.codes[step], run.codes[step], SCALE_OF_ONE, run.scales[step]);
#pragma unroll
        for (int i = 0; i < 4; i++)
            sums[i] = fmaf(chain[i], weights.factors[i / 2], sums[i]);
    }

    __device__ static void encode(uint8_t *block, weight_place to, const matrix_rows &source,
                                  int row, int first_input) {
        store_codes(block, to, source, row, first_input);
        if (to.lane % 4 == 0 && row % FP8_ROWS == 0)
            *reinterpret_cast<float *>(block +
                                       packed_fp8::scale_offset(to.lane, to.half, to.gated)) =
                packed_fp8::stored_scale(source, row, first_input);
    }
};

/* The MMAs apply every scale, so a run's factor is 1. */
struct scaled_mxfp8 : scaled_e4m3 {
    static constexpr int BYTES = MXFP8_BLOCK_BYTES;

    /* A row's two scales follow one another. */
    __device__ static int scale_offset(int strip, int g, int half) {
        return CODE_BYTES + 2 * (strip * MMA_ROWS + 2 * g + half);
    }

    struct strip {
        uint4 codes[RUN_STEPS];
        uint32_t scales[RUN_STEPS];

        __device__ void load(const uint8_t *blocks, int strip, bool) {
#pragma unroll
            for (int step = 0; step < RUN_STEPS; step++) {
                const uint8_t *block = blocks + step / 2 * BYTES;
                codes[step] = load_codes(block, strip, step % 2);
                scales[step] = block[scale_offset(strip, lane_g(), lane_t() % 2) + step % 2];
            }
        }
    };

    __device__ static void add_run(float (&sums)[4], const strip &weights, const input_run &run) {
        float chain[4] = {};
#pragma unroll
        for (int step = 0; step < RUN_STEPS; step++)
            mma_mxfp8(chain, weights.codes[step], run.codes[step], weights.scales[step],
                      run.scales[step]);
#pragma unroll
        for (int i = 0; i < 4; i++)
            sums[i] += chain[i];
    }

    __device__ static void encode(uint8_t *block, weight_place to, const matrix_rows &source,
                                  int row, int first_input) {
        store_codes(block, to, source, row, first_input);
        size_t group = (size_t(row) * source.inputs + first_input) / MXFP8_INPUTS;
        if (first_input % MXFP8_INPUTS == 0)
            block[scale_offset(to.strip, to.lane / 4, to.half) + to.lane % 4 / 2] =
                static_cast<const uint8_t *>(source.scales)[group];
    }
};

/* The MMA's scales have no sign, so a weight scale's goes into the codes. A run's factor is that of
 * its inputs. */
struct scaled_nvfp4 {
    static constexpr int K = CODED_BLOCK_K, BYTES = NVFP4_BLOCK_BYTES;
    static constexpr float FACTOR = 1;

    __device__ static int scale_offset(int strip, int g, int half) {
        return packed_nvfp4::CODE_BYTES + 4 * (strip * MMA_ROWS + 2 * g + half);
    }

    struct strip {
        uint4 codes[2];
        uint32_t scales[2];

        __device__ void load(const uint8_t *blocks, int strip, bool) {
#pragma unroll
            for (int half = 0; half < 2; half++) {
                const uint8_t *block = blocks + half * BYTES;
                codes[half] = load16(block + strip * FRAGMENT_BYTES + lane_index() * 16);
                scales[half] = *reinterpret_cast<const uint32_t *>(
                    block + scale_offset(strip, lane_g(), lane_t() % 2));
            }
        }
    };

    __device__ static void load_scales(input_run &run, const uint8_t *scales) {
        uint4 words = load16(scales);
        run.scales[0] = words.x & 0x7F7F7F7F;
        run.scales[1] = words.y;
        run.scales[2] = words.z;
        run.scales[3] = words.w;
        float factor = nvfp4_factor_in(words.x);
#pragma unroll
        for (int i = 0; i < 2; i++)
            run.factors[i] = __shfl_sync(ALL_LANES, factor, b_scale_lane(2 * lane_t() + i));
    }

    __device__ static void add_run(float (&sums)[4], const strip &weights, const input_run &run) {
        float chain[4] = {};
#pragma unroll
        for (int step = 0; step < RUN_STEPS; step++)
            mma_nvfp4(chain, weights.codes[step % 2], run.codes[step], weights.scales[step % 2],
                      run.scales[step]);
#pragma unroll
        for (int i = 0; i < 4; i++)
            sums[i] = fmaf(chain[i], run.factors[i % 2], sums[i]);
    }

    __device__ static void encode(uint8_t *block, weight_place to, const matrix_rows &source,
                                  int row, int first_input) {
        size_t group = (size_t(row) * source.inputs + first_input) / NVFP4_INPUTS;
        uint8_t scale = static_cast<const uint8_t *>(source.scales)[group];
        const uint32_t *stored = static_cast<const uint32_t *>(source.values) + 2 * group;
        uint32_t signs = scale & 0x80 ? 0x88888888 : 0;
        uint32_t words[] = {stored[0] ^ signs, stored[1] ^ signs};
        store_fragments<2>(block, to, words);
        block[scale_offset(to.strip, to.lane / 4, to.half) + to.lane % 4] = scale & 0x7F;
    }
};

/* Calls `action` with a value of the type that holds `format`. */
template <class Action>
auto with_scaled_packing(matrix_format format, Action action) {
    if (format == FORMAT_NVFP4)
        return action(scaled_nvfp4{});
    return format == FORMAT_MXFP8 ? action(scaled_mxfp8{}) : action(scaled_fp8{});
}

#endif
