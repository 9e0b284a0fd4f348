/* Both attention kernels use this online softmax, and so give the same bits. A share is a
 * token's softmax weight before it is normalised.
 *
 * A row's seen tokens go in tiles of 16, in order. Heads are the MMA's columns, so no head's
 * sums depend on another's: lane 4g + t has tokens g and g + 8 of heads 2t and 2t + 1.
 *
 * Order of sums: a score is four chains, each over a quarter of the latent's width, added in
 * pairs. Shares are relative to a head's level, which is its largest score so far, rounded up to
 * a multiple of 16 in powers of two so that it seldom moves. A result is one chain over the
 * tiles. */
#ifndef KERNELS_ATTENTION_SHARES_CUH
#define KERNELS_ATTENTION_SHARES_CUH

#include "kernels/device/cuda/launch.cuh"
#include "kernels/device/cuda/pipeline.cuh"
#include "kernels/device/cuda/small_floats.cuh"

constexpr int QUARTERS = 4, QUARTER = LATENT_DIM / QUARTERS, TILE_TOKENS = QUARTERS * POOL_TOKENS;
constexpr int LATENT_STRIDE = LATENT_DIM + 8; /* in shared memory, against bank conflicts */

/* Launches spread.cu's kernels and returns true, if they are the faster for these arguments. */
bool attend_spread(device *gpu, const attention_args &args);

/* Returns the lane's pair of columns from `column` on, in head 8 * octet + g, or NULL past the
 * last head. */
__device__ inline uint32_t *head_pairs(const attention_args &args, size_t row, int octet,
                                       int column) {
    int head = 8 * octet + lane_g();
    auto *pairs = static_cast<uint32_t *>(args.queries) +
                  ((row * args.heads + head) * LATENT_DIM + column) / 2;
    return head < args.heads ? pairs + lane_t() : nullptr;
}

template <class Join>
__device__ inline float across_g(float value, Join join) {
#pragma unroll
    for (int distance = 4; distance < WARP; distance *= 2)
        value = join(value, __shfl_xor_sync(ALL_LANES, value, distance));
    return value;
}

/* Adds the quarters' MMA results to scores in powers of two. `tokens` of the tile are seen. */
__device__ inline void join_quarters(const float (&quarter_scores)[QUARTERS][4], int tokens,
                                     float (&scores)[4]) {
#pragma unroll
    for (int i = 0; i < 4; i++) {
        float sum = (quarter_scores[0][i] + quarter_scores[1][i]) +
                    (quarter_scores[2][i] + quarter_scores[3][i]);
        scores[i] = i / 2 * 8 + lane_g() < tokens ? sum * (ATTENTION_SCALE * LOG2_E) : -INFINITY;
    }
}

/* Returns the level that one tile asks of the lane's head `h`. */
__device__ inline float tile_level(const float (&scores)[4], int h) {
    constexpr float STEP = 16;
    return ceilf(across_g(fmaxf(scores[h], scores[2 + h]), by_max{}) * (1 / STEP)) * STEP;
}

/* Gives the factor that brings earlier sums to the new level. */
__device__ inline float raise_level(float &level, float asked) {
    float before = level;
    level = fmaxf(level, asked);
    return fast_exp2(before - level);
}

struct tile_shares {
    uint32_t first, second;

    tile_shares() = default;

    __device__ tile_shares(const float (&scores)[4], const float (&levels)[2])
        : first(pack_pair(fast_exp2(scores[0] - levels[0]), fast_exp2(scores[1] - levels[1]))),
          second(pack_pair(fast_exp2(scores[2] - levels[0]), fast_exp2(scores[3] - levels[1]))) {
    }

    __device__ uint2 as_operand() const {
        return {transpose_8x8(first), transpose_8x8(second)};
    }

    /* Adds to the lane's sums of its heads' totals. They sum the rounded shares, so that those
     * add up to one. */
    __device__ void add_to(float (&totals)[2], const float (&factors)[2]) const {
        totals[0] = fmaf(totals[0], factors[0], low_of(first) + low_of(second));
        totals[1] = fmaf(totals[1], factors[1], high_of(first) + high_of(second));
    }
};

__device__ inline float2 inverse_totals(const float (&totals)[2]) {
    return {1 / across_g(totals[0], by_sum{}), 1 / across_g(totals[1], by_sum{})};
}

#endif
