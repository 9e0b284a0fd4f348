/* These heuristics choose between serial split-K, narrow_tile.cuh and the tilings of
 * tile_kernel.cuh, and launch their choice. No choice changes a bit of the result. Each format
 * compiles them in a file of its own. */
#ifndef KERNELS_GEMM_HEURISTICS_CUH
#define KERNELS_GEMM_HEURISTICS_CUH

#include <algorithm>

#include "kernels/gemm/narrow_tile.cuh"
#include "kernels/gemm/serial_split_k.cuh"
#include "kernels/gemm/tile_kernel.cuh"
#include "kernels/gemm/tile_launch.cuh"

// clang-format off
/* With few rows, speed comes from bytes in flight, so several small tiles share a multiprocessor. */
template <int STAGES>
using narrow_tiling_of = tiling<tile_shape{.block_m = NARROW_TILE_ROWS, .block_n = 64, .block_k = 128,
    .warps_m = 1, .warps_n = 4, .heights = HEIGHTS<1>, .producer_warps = 2, .resident = 4,
    .most_stages = STAGES}>;
using narrow_tiling = narrow_tiling_of<8>;
using decode_tiling = tiling<tile_shape{.block_m = 32, .block_n = 64, .block_k = 128,
    .warps_m = 1, .warps_n = 4, .heights = HEIGHTS<2, 4>, .producer_warps = 2, .resident = 1}>;
/* A warp decodes all the weights that it multiplies, so with quantised ones it takes twice the rows
 * and half the strips. */
template <class Packing>
using square_tiling = tiling<IS_PLAIN<Packing>
    ? tile_shape{.block_m = 128, .block_n = 128, .block_k = 64,
        .warps_m = 2, .warps_n = 2, .heights = HEIGHTS<2, 4, 6, 8>, .producer_warps = 4, .resident = 1}
    : tile_shape{.block_m = 128, .block_n = 128, .block_k = 64,
        .warps_m = 1, .warps_n = 4, .heights = HEIGHTS<4, 8, 12, 16>, .producer_warps = 4, .resident = 1}>;
template <class Packing>
using wide_tiling = tiling<IS_PLAIN<Packing>
    ? tile_shape{.block_m = 128, .block_n = 256, .block_k = Packing::K,
        .warps_m = 2, .warps_n = 4, .heights = HEIGHTS<4, 6, 7, 8>, .producer_warps = 4, .resident = 1}
    : tile_shape{.block_m = 128, .block_n = 256, .block_k = Packing::K,
        .warps_m = 1, .warps_n = 8, .heights = HEIGHTS<8, 12, 14, 16>, .producer_warps = 4, .resident = 1}>;
template <class Packing>
using expert_tiling = tiling<tile_shape{.block_m = WIDE_TILE_ROWS, .block_n = 512, .block_k = Packing::K,
    .warps_m = 1, .warps_n = 8, .heights = HEIGHTS<2, 4, 6, 7, 8, 9>, .producer_warps = 4, .resident = 1}>;
// clang-format on

template <class Packing>
struct tile_launcher {
    device *gpu;
    packed_job job;
    struct {
        float cycles = INFINITY;
        int tile_rows;
        void (tile_launcher::*launch)(int);
    } best;

    void launch_fastest() {
        if (job.tiles && job.tile_rows == NARROW_TILE_ROWS)
            return launch_streamed_experts();
        if (job.tiles)
            return launch_as<expert_tiling<Packing>>(job.tile_rows);
        if (job.input_shards.ranks ? launch_split_k<true>() : launch_split_k<false>())
            return;
        consider<narrow_tiling>();
        consider<decode_tiling>();
        consider<square_tiling<Packing>>();
        consider<wide_tiling<Packing>>();
        (this->*best.launch)(best.tile_rows);
    }

    /* Three or four tiles a multiprocessor have bytes enough in flight with short pipelines, which
     * leave room for the next kernel to start beside them. */
    void launch_streamed_experts() {
        constexpr int FEW_STAGES = 4;
        int deep =
            ceil_div(lay_out(job, narrow_tiling::STRIPS, job.tile_rows), gpu->multiprocessors);
        if constexpr (tile_pipeline<Packing, narrow_tiling>::STAGES > FEW_STAGES)
            if (deep == 3 || deep == 4)
                return launch_as<narrow_tiling_of<FEW_STAGES>>(job.tile_rows);
        launch_as<narrow_tiling>(job.tile_rows);
    }

    /* Returns false if K is too short to split, or if there are so many strips that tiles keep the
     * memory busy. All the thread blocks must fit the GPU at once. Long splits lose less time in
     * handing sums on, but take a whole multiprocessor's registers. */
    template <bool SHARDED>
    bool launch_split_k() {
        constexpr int LONG_K = LONG_SPLIT * PAIR_K;
        /* One block more than the launch bounds promise still fits, if all have fewer warps. */
        constexpr int MOST_DEEP = SPLIT_K_RESIDENT + 1,
                      RESIDENT_WARPS = SPLIT_K_RESIDENT * SPLIT_K_WARPS;
        int deep = ceil_div(lay_out(job, 1, SPLIT_K_ROWS), gpu->multiprocessors), k = 0;
        bool long_splits = deep == 1 && !job.beside;
        for (int p = 0; p < job.problem_count; p++) {
            long_splits &= job.problems[p].k % LONG_K == 0;
            k = max_i32(k, job.problems[p].k);
        }
        if (deep > MOST_DEEP || k < LONG_K)
            return false;
        int most_warps = RESIDENT_WARPS / max_i32(deep, SPLIT_K_RESIDENT);
        launch(gpu,
               long_splits ? gemm_serial_split_k<Packing, LONG_SPLIT, SHARDED>
                           : gemm_serial_split_k<Packing, SHORT_SPLIT, SHARDED>,
               dim3(job.n_tiles, job.m_tiles),
               min_i32(k / (long_splits ? LONG_K : SHORT_SPLIT * PAIR_K), most_warps) * WARP, job);
        return true;
    }

    /* A partial wave costs a whole one, unless other streams have work for the rest of the GPU. */
    float whole_if_alone(float waves) const {
        return gpu->launch_order.shares_device ? waves : ceilf(waves);
    }

    /* Estimates the busiest multiprocessor's cycles for a pair of steps, from rates measured on an
     * H100: an MMA holds a tensor core for 6 and its successor for 24, L2 gives 36 bytes a cycle,
     * and a lone warp on a tensor core idles between stages. */
    template <class Tiling>
    void consider() {
        constexpr float DECODE = IS_PLAIN<Packing> ? 3 : 32;
        constexpr float STRIP_BYTES = float(Packing::BYTES) * PAIR_K / Packing::K / PANEL_STRIPS;
        int resident =
            min_i32(Tiling::RESIDENT, gpu->shared_bytes / sizeof(tile_pipeline<Packing, Tiling>));
        for (int octets = 1; octets <= Tiling::OCTETS; octets++) {
            if (!(Tiling::HEIGHTS >> octets & 1))
                continue;
            int tile_rows = 8 * octets * Tiling::WARPS_M;
            float tiles = whole_if_alone(float(lay_out(job, Tiling::STRIPS, tile_rows)) /
                                         gpu->multiprocessors);
            float warp = Tiling::WARP_STRIPS * (12 * octets + DECODE) + 2 * octets;
            float busy = std::max(
                warp * Tiling::CONSUMER_WARPS / 4,
                (Tiling::STRIPS * STRIP_BYTES + 2.0F * PAIR_K * min_i32(tile_rows, job.m)) / 36);
            float alone = std::max(warp, 48.0F) + 100.0F * PAIR_K / Tiling::BLOCK_K;
            float cycles = std::max(tiles * busy, whole_if_alone(tiles / resident) * alone);
            if (cycles < best.cycles)
                best = {cycles, tile_rows, &tile_launcher::launch_as<Tiling>};
        }
    }

    template <class Tiling>
    void launch_as(int tile_rows) {
        constexpr size_t SHARED_BYTES = sizeof(tile_pipeline<Packing, Tiling>);
        if constexpr (Tiling::BLOCK_M == NARROW_TILE_ROWS)
            launch_tiles<Tiling>(gpu, job, tile_rows, gemm_narrow<Packing, Tiling>, SHARED_BYTES);
        else
            launch_tiles<Tiling>(gpu, job, tile_rows, gemm_tiles<Packing, Tiling>, SHARED_BYTES);
    }
};

template <class Packing>
void launch_packed(device *gpu, packed_job job) {
    tile_launcher<Packing>{gpu, job}.launch_fastest();
}

template <class Packing>
bool launch_with_plain(device *gpu, packed_job job) {
    return tile_launcher<Packing>{gpu, job}.template launch_split_k<false>();
}

#endif
