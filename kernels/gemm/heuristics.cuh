/* These heuristics choose between serial split-K and the tilings of tile_kernel.cuh, and launch
 * their choice. No choice changes a bit of the result. Each format compiles them in a file of
 * its own. */
#ifndef KERNELS_GEMM_HEURISTICS_CUH
#define KERNELS_GEMM_HEURISTICS_CUH

#include <algorithm>

#include "kernels/gemm/serial_split_k.cuh"
#include "kernels/gemm/tile_kernel.cuh"

// clang-format off
/* With few rows, speed comes from bytes in flight, so several small tiles share a multiprocessor. */
using narrow_tiling = tiling<tile_shape{.block_m = NARROW_TILE_ROWS, .block_n = 64, .block_k = 128,
    .warps_m = 1, .warps_n = 4, .heights = HEIGHTS<1>, .producer_warps = 1, .resident = 4}>;
using decode_tiling = tiling<tile_shape{.block_m = 32, .block_n = 64, .block_k = 128,
    .warps_m = 1, .warps_n = 4, .heights = HEIGHTS<2, 4>, .producer_warps = 2, .resident = 1}>;
using square_tiling = tiling<tile_shape{.block_m = 128, .block_n = 128, .block_k = 64,
    .warps_m = 2, .warps_n = 2, .heights = HEIGHTS<2, 4, 6, 8>, .producer_warps = 4, .resident = 1}>;
template <class Packing>
using wide_tiling = tiling<tile_shape{.block_m = 128, .block_n = 256, .block_k = Packing::K,
    .warps_m = 2, .warps_n = 4, .heights = HEIGHTS<4, 6, 7, 8>, .producer_warps = 4, .resident = 1}>;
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
            return launch_as<narrow_tiling>(job.tile_rows);
        if (job.tiles)
            return launch_as<expert_tiling<Packing>>(job.tile_rows);
        if (job.input_shards.ranks ? launch_split_k<true>() : launch_split_k<false>())
            return;
        consider<narrow_tiling>();
        consider<decode_tiling>();
        consider<square_tiling>();
        consider<wide_tiling<Packing>>();
        (this->*best.launch)(best.tile_rows);
    }

    /* Places the problems side by side along N, and returns the number of tiles. Only problems
     * with the same input share a tile. */
    int lay_out(int strips, int tile_rows) {
        int panels = 0;
        for (int p = 0; p < job.problem_count; p++) {
            packed_problem &problem = job.problems[p];
            const packed_problem &last = job.problems[max_i32(p - 1, 0)];
            bool apart = problem.input != last.input || problem.input_stride != last.input_stride ||
                         problem.k != last.k || problem.group_panels || last.group_panels;
            problem.start = apart ? round_up(panels, ceil_div(strips, PANEL_STRIPS)) : panels;
            panels = problem.start + problem.panels;
        }
        job.n_tiles = ceil_div(panels * PANEL_STRIPS, strips);
        job.tile_rows = tile_rows;
        if (!job.tiles)
            job.m_tiles = ceil_div(job.m, tile_rows);
        return job.n_tiles * job.m_tiles;
    }

    /* Returns false if K is too short to split, or if there are so many strips that tiles keep the
     * memory busy. All the thread blocks must fit the GPU at once. Long splits lose less time in
     * handing sums on, but take a whole multiprocessor's registers. */
    template <bool SHARDED>
    bool launch_split_k() {
        constexpr int STRIPS = SPLIT_K_STRIPS<Packing>, LONG_K = LONG_SPLIT * PAIR_K;
        /* One block more than the launch bounds promise still fits, if all have fewer warps. */
        constexpr int MOST_DEEP = SPLIT_K_RESIDENT + 1,
                      RESIDENT_WARPS = SPLIT_K_RESIDENT * SPLIT_K_WARPS;
        int deep = ceil_div(lay_out(STRIPS, SPLIT_K_ROWS) * STRIPS, gpu->multiprocessors), k = 0;
        bool long_splits = deep == 1 && !job.beside;
        for (int p = 0; p < job.problem_count; p++) {
            long_splits &= job.problems[p].k % LONG_K == 0;
            k = max_i32(k, job.problems[p].k);
        }
        if (deep > MOST_DEEP || k < LONG_K)
            return false;
        int most_warps = RESIDENT_WARPS / max_i32(deep / STRIPS, SPLIT_K_RESIDENT);
        auto launch_splits = [&](auto kernel, int split_k) {
            launch(gpu, kernel, dim3(job.n_tiles, job.m_tiles),
                   min_i32(STRIPS * (k / split_k), most_warps) * WARP, job);
            return true;
        };
        if constexpr (STRIPS == 1)
            if (long_splits)
                return launch_splits(gemm_serial_split_k<Packing, LONG_SPLIT, SHARDED>, LONG_K);
        return launch_splits(gemm_serial_split_k<Packing, SHORT_SPLIT, SHARDED>,
                             SHORT_SPLIT * PAIR_K);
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
        constexpr float DECODE = Packing::BYTES == packed_bf16::BYTES ? 3 : 18;
        constexpr float STRIP_BYTES = float(Packing::BYTES) * PAIR_K / Packing::K / PANEL_STRIPS;
        int resident =
            min_i32(Tiling::RESIDENT, gpu->shared_bytes / sizeof(tile_pipeline<Packing, Tiling>));
        for (int octets = 1; octets <= Tiling::OCTETS; octets++) {
            if (!(Tiling::HEIGHTS >> octets & 1))
                continue;
            int tile_rows = 8 * octets * Tiling::WARPS_M;
            float tiles =
                whole_if_alone(float(lay_out(Tiling::STRIPS, tile_rows)) / gpu->multiprocessors);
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

    /* A band's rows should stay in L2 while the weights pass. If too few would, the tiles that run
     * at once cover twice as many tiles of rows as of outputs, which reads the least. */
    int even_band() const {
        size_t tile_bytes = size_t(job.tile_rows) * job.problems[0].k * sizeof(bf16);
        int most = max_i32(int(gpu->l2_bytes * 0.45 / tile_bytes),
                           int(sqrtf(2.0F * gpu->multiprocessors)));
        return ceil_div(job.m_tiles, ceil_div(job.m_tiles, most));
    }

    /* A persistent block loads its next tile while it stores the last. But such a block would
     * keep other streams from its multiprocessor, or be kept from it. */
    template <class Tiling>
    void launch_as(int tile_rows) {
        int tiles = lay_out(Tiling::STRIPS, tile_rows);
        job.band_tiles = even_band();
        job.late_tiles = job.tiles && job.row_map;
        job.reads_once = job.tiles ? job.reads_once : job.m_tiles == 1;
        size_t output_bytes = sizeof(bf16) * job.m * job.n_tiles * Tiling::PANELS * PANEL_N;
        job.streams_outputs = output_bytes > size_t(gpu->l2_bytes) / 3;
        bool stays = Tiling::RESIDENT == 1 && !gpu->launch_order.shares_device;
        job.evens_last_wave = stays && job.tiles && tiles >= gpu->multiprocessors;
        launch(gpu, gemm_tiles<Packing, Tiling>,
               stays ? min_i32(tiles, gpu->multiprocessors) : tiles, Tiling::THREADS, job,
               sizeof(tile_pipeline<Packing, Tiling>));
    }
};

template <class Packing>
void launch_packed(device *gpu, packed_job job) {
    tile_launcher<Packing>{gpu, job}.launch_fastest();
}

#endif
