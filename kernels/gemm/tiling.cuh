/* How a call's products are cut into tiles of outputs by rows. The tiling decides only who computes
 * an output: the order of its sum is that of packed.cuh. */
#ifndef KERNELS_GEMM_TILING_CUH
#define KERNELS_GEMM_TILING_CUH

#include <bit>

#include "kernels/device/cuda/launch.cuh"
#include "kernels/device/cuda/pipeline.cuh"
#include "kernels/gemm/packed.cuh"

struct gemm_operands {
    const uint8_t *weights;
    const float *scales;
    const bf16 *input;
    void *output;
    int input_stride, output_stride;
    int inputs, outputs, panels, group_panels;
    int first_panel; /* among all the parts'; only parts with the same input share a tile */
    bool gated, float_output;
    bool whole_octets; /* the output can be stored eight values at a time */
};

struct gemm_job {
    gemm_operands parts[MAX_GEMM_PROBLEMS];
    int part_count, first_row, rows, picks_per_input;
    int columns, row_tiles, tile_rows, band_tiles;
    bool reads_once; /* the weights, which then need not stay in L2 */
    bool late_tiles; /* the kernel before may still be writing them */
    bool evens_last_wave;
    bool beside, releases_early; /* These come from the launch order. */
    float swiglu_limit;
    const int32_t *row_map;
    const expert_tile *tiles;
};

/* A job that runs beside the kernel before it waits for that only at its end. */
__device__ inline void await_job_inputs(const gemm_job &job) {
    if (job.beside)
        let_next_start();
    else if (job.releases_early)
        await_inputs(true);
    else
        await_inputs();
}

/* One thread block's wait keeps the whole kernel from ending first. */
__device__ inline void finish_job(const gemm_job &job) {
    if (job.beside && blockIdx.x == gridDim.x - 1)
        await_earlier();
}

/* Lays a job out and launches it. With `tiles`, the caller sets `row_tiles` and `tile_rows`. */
template <class Packing>
void launch_tiles(device *gpu, const gemm_job &job);

/* ACROSS x DOWN warps multiply, each WARP_STRIPS strips by up to OCTETS times 8 rows, while
 * PRODUCER_WARPS more fill a ring of stages, each DEPTH inputs deep. Bit n of HEIGHTS says that
 * there is code for n octets. */
template <int WARP_STRIPS_, int HEIGHTS_, int ACROSS_, int DOWN_, int LOADERS_, int DEPTH_,
          int RESIDENT_>
struct tiling {
    static constexpr int WARP_STRIPS = WARP_STRIPS_, HEIGHTS = HEIGHTS_, ACROSS = ACROSS_,
                         DOWN = DOWN_;
    static constexpr int PRODUCER_WARPS = LOADERS_, DEPTH = DEPTH_, RESIDENT = RESIDENT_;
    static constexpr int OCTETS = std::bit_width(unsigned(HEIGHTS)) - 1,
                         CONSUMER_WARPS = ACROSS * DOWN;
    static constexpr int STRIPS = WARP_STRIPS * ACROSS, ROWS = 8 * OCTETS * DOWN;
    static constexpr int PANELS = STRIPS / PANEL_STRIPS;
    static constexpr int THREADS = WARP * (CONSUMER_WARPS + PRODUCER_WARPS);
    template <int HEIGHT>
    static constexpr int NEXT_LOWER = std::bit_width(unsigned(HEIGHTS | 1) % (1 << HEIGHT)) - 1;
};

template <int... OCTETS>
constexpr int HEIGHTS = (... | (1 << OCTETS));

template <class Packing, class Tiling>
struct tile_pipeline {
    static constexpr int BLOCKS = Tiling::DEPTH / Packing::INPUTS,
                         PAIRS = Tiling::DEPTH / PAIR_INPUTS;

    struct alignas(128) stage {
        /* Odd pairs swap each two rows, so that a row's pieces arrive without a bank conflict. */
        uint4 inputs[PAIRS][Tiling::ROWS][4];
        uint8_t weights[Tiling::PANELS][BLOCKS][Packing::BYTES];
    };
    static constexpr int BUDGET_BYTES = Tiling::RESIDENT == 1 ? MAX_SHARED_BYTES - 256 : 48 * 1024;
    static constexpr int STAGES = BUDGET_BYTES / sizeof(stage);
    static_assert(STAGES >= 2);
    /* Inputs come in multiples of 128. If that is one lap, each step of it has a slot known in
     * advance. */
    static constexpr bool WHOLE_LAPS = STAGES * Tiling::DEPTH == 128;

    stage stages[STAGES];
    mbarrier filled[STAGES], emptied[STAGES];
};

/* A panel of a part. It may lie past the part's last, as padding. */
struct panel_place {
    const gemm_operands &part;
    int panel;

    __device__ bool real() const {
        return panel < part.panels;
    }

    /* Of row 0. */
    __device__ const bf16 *inputs() const {
        return part.input + (part.group_panels ? panel / part.group_panels * part.inputs : 0);
    }

    template <class Packing>
    __device__ const uint8_t *weights(int expert) const {
        size_t blocks = part.inputs / Packing::INPUTS;
        return part.weights + (expert * part.panels + panel) * blocks * Packing::BYTES;
    }
};

/* Past L1, since it may be read before the wait. */
__device__ inline expert_tile fresh_tile(const gemm_job &job, int index) {
    const expert_tile &tile = job.tiles[index];
    return {__ldcg(&tile.expert), __ldcg(&tile.first), __ldcg(&tile.count)};
}

/* From its number among all the parts'. */
__device__ inline panel_place panel_at(const gemm_job &job, int panel) {
    int p = 0;
    while (p + 1 < job.part_count && job.parts[p + 1].first_panel <= panel)
        p++;
    return {job.parts[p], panel - job.parts[p].first_panel};
}

struct tile_place {
    int first_strip;
    bool unused = false; /* as are all after it */
    expert_tile rows;    /* from the call's first row; none if the tile is to be skipped */

    /* The tiles that run together share a dense matrix's weights and cover a band of rows,
     * whose inputs then stay in L2; or they share an expert's rows. */
    __device__ tile_place(const gemm_job &job, int strips, int index) {
        if (job.tiles) {
            expert_tile whole = fresh_tile(job, index / job.columns);
            int first = max(whole.first - job.first_row, 0);
            first_strip = index % job.columns * strips;
            unused = whole.count == 0;
            rows = {whole.expert, first,
                    min(whole.first + whole.count - job.first_row, job.rows) - first};
            return;
        }
        int band = index / (job.band_tiles * job.columns),
            within = index % (job.band_tiles * job.columns);
        int height = min(job.band_tiles, job.row_tiles - band * job.band_tiles);
        int first = (band * job.band_tiles + within % height) * job.tile_rows;
        first_strip = within / height * strips;
        rows = {0, first, min(job.tile_rows, job.rows - first)};
    }

    __device__ panel_place panel_of(const gemm_job &job, int strip) const {
        return panel_at(job, (first_strip + strip) / PANEL_STRIPS);
    }
};

/* Calls visit(tile, whether it is the first) for the calling thread block's tiles. If a last wave
 * of experts would leave half of the blocks idle, two blocks share each tile's rows. */
template <class Tiling, class Visit>
__device__ inline void each_tile(const gemm_job &job, Visit visit) {
    int tiles = job.columns * job.row_tiles, half = gridDim.x / 2;
    bool first = true;
    for (int wave = 0; wave < tiles; wave += gridDim.x) {
        bool shared =
            job.evens_last_wave &&
            (wave + half >= tiles || fresh_tile(job, (wave + half) / job.columns).count == 0);
        int index = wave + (shared ? blockIdx.x / 2 : blockIdx.x);
        if (index >= tiles)
            return;
        tile_place tile(job, Tiling::STRIPS, index);
        if (tile.unused)
            return;
        if (int upper = min(8 * ceil_div(tile.rows.count, 16), tile.rows.count); shared) {
            tile.rows.first += blockIdx.x % 2 * upper;
            tile.rows.count = blockIdx.x % 2 ? tile.rows.count - upper : upper;
        }
        if (tile.rows.count > 0) {
            visit(tile, first);
            first = false;
        }
    }
}

#endif
