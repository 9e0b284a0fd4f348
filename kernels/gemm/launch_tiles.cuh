/* The tiled product kernel, and the choice among its tilings and the relay. Each format compiles
 * them in a file of its own. */
#ifndef KERNELS_GEMM_LAUNCH_TILES_CUH
#define KERNELS_GEMM_LAUNCH_TILES_CUH

#include <algorithm>

#include "kernels/gemm/serial_split_k.cuh"
#include "kernels/gemm/tile_consumer.cuh"
#include "kernels/gemm/tile_producer.cuh"

template <class Packing, class Tiling>
__global__
__launch_bounds__(Tiling::THREADS,
                  Tiling::RESIDENT) void gemm_tiles(const __grid_constant__ gemm_job job) {
    auto &ring = shared_as<tile_pipeline<Packing, Tiling>>();
    if (threadIdx.x < ring.STAGES) {
        ring.filled[threadIdx.x].init(tile_producer<Packing, Tiling>::ARRIVALS);
        ring.emptied[threadIdx.x].init(Tiling::CONSUMER_WARPS * WARP);
        fence_before_bulk();
    }
    __syncthreads();
    constexpr bool CROWDED = Tiling::CONSUMER_WARPS == 8;
    if (uniform_warp_index() >= Tiling::CONSUMER_WARPS) {
        if constexpr (CROWDED)
            shrink_registers<40>();
        tile_producer<Packing, Tiling>(job).run();
    } else {
        if constexpr (CROWDED)
            grow_registers<232>();
        tile_consumer<Packing, Tiling>(job).run();
    }
}

/* With few rows, speed is bytes in flight: small tiles, several to a multiprocessor. */
using narrow_tiling = tiling<1, HEIGHTS<1>, 4, 1, 1, 128, 4>;
using window_tiling = tiling<1, HEIGHTS<2, 4>, 4, 1, 2, 128, 1>;
using square_tiling = tiling<4, HEIGHTS<2, 4, 6, 8>, 2, 2, 4, 64, 1>;
template <class Packing>
using wide_tiling = tiling<4, HEIGHTS<4, 6, 7, 8>, 4, 2, 4, Packing::INPUTS, 1>;
template <class Packing>
using expert_tiling = tiling<4, HEIGHTS<2, 4, 6, 7, 8, 9>, 8, 1, 4, Packing::INPUTS, 1>;

static_assert(narrow_tiling::ROWS == NARROW_TILE_ROWS);
static_assert(expert_tiling<packed_bf16>::ROWS == WIDE_TILE_ROWS);

template <class Packing>
class tile_launcher {
  public:
    tile_launcher(device *gpu, const gemm_job &job) : gpu(gpu), job(job) {
    }

    void launch_dense() {
        if (launch_relay())
            return;
        consider<narrow_tiling>();
        consider<window_tiling>();
        consider<square_tiling>();
        consider<wide_tiling<Packing>>();
        (this->*best.launch)(best.tile_rows);
    }

    void launch_experts(int tile_rows) {
        if (tile_rows == NARROW_TILE_ROWS)
            launch_as<narrow_tiling>(tile_rows);
        else
            launch_as<expert_tiling<Packing>>(tile_rows);
    }

  private:
    device *gpu;
    gemm_job job;
    struct {
        float cycles = INFINITY;
        int tile_rows;
        void (tile_launcher::*launch)(int);
    } best;

    /* Returns the number of tiles. */
    int lay_out(int strips, int tile_rows) {
        int panels = 0;
        for (int p = 0; p < job.part_count; p++) {
            gemm_operands &part = job.parts[p];
            const gemm_operands &last = job.parts[max_i32(p - 1, 0)];
            bool apart = part.input != last.input || part.input_stride != last.input_stride ||
                         part.inputs != last.inputs || part.group_panels || last.group_panels;
            part.first_panel = apart ? round_up(panels, ceil_div(strips, PANEL_STRIPS)) : panels;
            panels = part.first_panel + part.panels;
        }
        job.columns = ceil_div(panels * PANEL_STRIPS, strips);
        job.tile_rows = tile_rows;
        if (!job.tiles)
            job.row_tiles = ceil_div(job.rows, tile_rows);
        return job.columns * job.row_tiles;
    }

    /* Gives false if the chains are short, or so many that tiles keep the memory busy. All the
     * thread blocks fit the GPU at once. Long legs lose less time in handing on, but take a whole
     * multiprocessor's registers. */
    bool launch_relay() {
        constexpr int STRIPS = RELAY_STRIPS<Packing>, LONG_INPUTS = LONG_LEG * PAIR_INPUTS;
        int deep = ceil_div(lay_out(STRIPS, RELAY_ROWS) * STRIPS, gpu->multiprocessors), inputs = 0;
        bool long_legs = deep == 1 && !job.beside;
        for (int p = 0; p < job.part_count; p++) {
            long_legs &= job.parts[p].inputs % LONG_INPUTS == 0;
            inputs = max_i32(inputs, job.parts[p].inputs);
        }
        if (deep > 4 || inputs < LONG_INPUTS)
            return false;
        auto launch_legs = [&](auto kernel, int leg_inputs, int most_warps) {
            launch(gpu, kernel, dim3(job.columns, job.row_tiles),
                   min_i32(STRIPS * (inputs / leg_inputs), most_warps) * WARP, job);
            return true;
        };
        if constexpr (STRIPS == 1)
            if (long_legs)
                return launch_legs(gemm_serial_split_k<Packing, LONG_LEG>, LONG_INPUTS,
                                   RELAY_WARPS);
        return launch_legs(gemm_serial_split_k<Packing, SHORT_LEG>, SHORT_LEG * PAIR_INPUTS,
                           deep / STRIPS > 3 ? 6 : RELAY_WARPS);
    }

    /* Estimates the busiest multiprocessor's cycles for a pair of steps, from rates measured on an
     * H100: an MMA holds a tensor core for 6 and its successor for 24, L2 gives 36 bytes a cycle,
     * and a lone warp on a tensor core idles between stages. */
    template <class Tiling>
    void consider() {
        constexpr float DECODE = Packing::BYTES == packed_bf16::BYTES ? 3 : 18;
        constexpr float STRIP_BYTES =
            float(Packing::BYTES) * PAIR_INPUTS / Packing::INPUTS / PANEL_STRIPS;
        int resident =
            min_i32(Tiling::RESIDENT, gpu->shared_bytes / sizeof(tile_pipeline<Packing, Tiling>));
        for (int octets = 1; octets <= Tiling::OCTETS; octets++) {
            if (!(Tiling::HEIGHTS >> octets & 1))
                continue;
            int tile_rows = 8 * octets * Tiling::DOWN,
                tiles = ceil_div(lay_out(Tiling::STRIPS, tile_rows), gpu->multiprocessors);
            float warp = Tiling::WARP_STRIPS * (12 * octets + DECODE) + 2 * octets;
            float busy = std::max(
                warp * Tiling::CONSUMER_WARPS / 4,
                (Tiling::STRIPS * STRIP_BYTES + 2.0F * PAIR_INPUTS * min_i32(tile_rows, job.rows)) /
                    36);
            float alone = std::max(warp, 48.0F) + 100.0F * PAIR_INPUTS / Tiling::DEPTH;
            float cycles = std::max(tiles * busy, ceil_div(tiles, resident) * alone);
            if (cycles < best.cycles)
                best = {cycles, tile_rows, &tile_launcher::launch_as<Tiling>};
        }
    }

    /* A band's rows should stay in L2 while the weights pass. If too few would, the tiles that run
     * at once cover twice as many tiles of rows as of outputs, which reads the least. */
    int even_band() const {
        size_t tile_bytes = size_t(job.tile_rows) * job.parts[0].inputs * sizeof(bf16);
        int most = max_i32(int(gpu->l2_bytes * 0.45 / tile_bytes),
                           int(sqrtf(2.0F * gpu->multiprocessors)));
        return ceil_div(job.row_tiles, ceil_div(job.row_tiles, most));
    }

    /* A block that stays loads its next tile while it stores the last. But it would keep a gather
     * that runs aside from its multiprocessor, or be kept from it. */
    template <class Tiling>
    void launch_as(int tile_rows) {
        int tiles = lay_out(Tiling::STRIPS, tile_rows);
        job.band_tiles = even_band();
        job.late_tiles = job.tiles && job.row_map;
        job.reads_once = job.tiles || job.row_tiles == 1;
        bool stays = Tiling::RESIDENT == 1 && !gpu->launch_order.beside_collective;
        job.evens_last_wave = stays && job.tiles && tiles >= gpu->multiprocessors;
        launch(gpu, gemm_tiles<Packing, Tiling>,
               stays ? min_i32(tiles, gpu->multiprocessors) : tiles, Tiling::THREADS, job,
               sizeof(tile_pipeline<Packing, Tiling>));
    }
};

template <class Packing>
void launch_tiles(device *gpu, const gemm_job &job) {
    if (job.tiles)
        tile_launcher<Packing>(gpu, job).launch_experts(job.tile_rows);
    else
        tile_launcher<Packing>(gpu, job).launch_dense();
}

#endif
