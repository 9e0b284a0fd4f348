/* These types cut a job into tiles of BLOCK_M rows by some panels. The tiling decides only who
 * computes an output: the order of its sum is that of packed.cuh. */
#ifndef KERNELS_GEMM_TILING_CUH
#define KERNELS_GEMM_TILING_CUH

#include <algorithm>
#include <bit>

#include "kernels/device/cuda/pipeline.cuh"
#include "kernels/gemm/job.cuh"
#include "kernels/gemm/packed.cuh"

/* A job that runs beside the kernel before it waits for that only at its end. */
__device__ inline void await_job_inputs(const packed_job &job) {
    if (job.beside)
        let_next_start();
    else if (job.releases_early)
        await_inputs(true);
    else
        await_inputs();
}

/* One thread block's wait keeps the whole kernel from ending first. */
__device__ inline void finish_job(const packed_job &job) {
    if (job.beside && blockIdx.x == gridDim.x - 1)
        await_earlier();
}

struct tile_shape {
    /* A tile has up to block_m rows and block_n weight rows, and a pipeline stage holds block_k of
     * K. */
    int block_m, block_n, block_k;
    int warps_m, warps_n; /* The consumer warps divide a tile in this grid. */
    /* Bit i says that there is code for a warp with 8 i rows, so that a low tile does less work. */
    unsigned heights;
    int producer_warps;
    int resident;        /* This many thread blocks should fit a multiprocessor. */
    int most_stages = 8; /* The pipeline has as many as fit, up to this. */
};

/* A consumer warp multiplies WARP_STRIPS strips of 16 weight rows by up to OCTETS times 8 rows. */
template <tile_shape SHAPE>
struct tiling {
    static constexpr int BLOCK_M = SHAPE.block_m, BLOCK_K = SHAPE.block_k, HEIGHTS = SHAPE.heights,
                         WARPS_M = SHAPE.warps_m, WARPS_N = SHAPE.warps_n,
                         PRODUCER_WARPS = SHAPE.producer_warps, RESIDENT = SHAPE.resident;
    static constexpr int PANELS = SHAPE.block_n / PANEL_N, STRIPS = PANELS * PANEL_STRIPS,
                         WARP_STRIPS = STRIPS / WARPS_N, OCTETS = BLOCK_M / WARPS_M / 8;
    static constexpr int CONSUMER_WARPS = WARPS_M * WARPS_N,
                         THREADS = WARP * (CONSUMER_WARPS + PRODUCER_WARPS);
    static constexpr size_t MOST_STAGES = SHAPE.most_stages;
    /* The pipeline's stages may take this much. */
    static constexpr int SHARED_BYTES = RESIDENT == 1 ? MAX_SHARED_BYTES - 256 : 48 * 1024;
    static_assert(HEIGHTS >> OCTETS == 1);
    template <int HEIGHT>
    static constexpr int NEXT_LOWER = std::bit_width(unsigned(HEIGHTS | 1) % (1 << HEIGHT)) - 1;
};

template <int... OCTETS>
constexpr int HEIGHTS = (... | (1 << OCTETS));

template <class Packing, class Tiling>
struct tile_pipeline {
    static constexpr int BLOCKS = Tiling::BLOCK_K / Packing::K, PAIRS = Tiling::BLOCK_K / PAIR_K;
    /* A row's inputs lie in lines of up to two pairs of steps, in pieces of 16 bytes. A lane's
     * pieces for a line's two pairs are PAIR_GAP apart. */
    static constexpr int LINE_PAIRS = PAIRS > 1 ? 2 : 1, LINE_PIECES = 4 * LINE_PAIRS,
                         PAIR_GAP = Packing::K == PAIR_K ? 4 : 1;

    /* A copy that scatters a line takes eight times as long in shared memory, so lines stay whole.
     * Odd rows swap their two pairs, so that consumers read without a bank conflict. */
    __device__ static int place_of(int row, int piece) {
        return (piece / LINE_PIECES * Tiling::BLOCK_M + row) * LINE_PIECES +
               (piece % LINE_PIECES ^ row % LINE_PAIRS * PAIR_GAP);
    }

    struct alignas(128) stage {
        uint4 inputs[PAIRS / LINE_PAIRS][Tiling::BLOCK_M][LINE_PIECES];
        uint8_t weights[Tiling::PANELS][BLOCKS][Packing::BYTES];
    };
    static constexpr int STAGES =
        std::min(Tiling::SHARED_BYTES / sizeof(stage), Tiling::MOST_STAGES);
    static_assert(STAGES >= 2);
    /* K is a multiple of 128. If that is one lap of the pipeline, each step's stage is known at
     * compile time. */
    static constexpr bool WHOLE_LAPS = STAGES * Tiling::BLOCK_K == 128;

    stage stages[STAGES];
    mbarrier filled[STAGES], emptied[STAGES];
};

/* Every thread of the block calls this first. A stage is full after `producer_arrivals`. */
template <class Tiling, class Pipeline>
__device__ inline void open_pipeline(Pipeline &pipeline, int producer_arrivals) {
    if (threadIdx.x < pipeline.STAGES) {
        pipeline.filled[threadIdx.x].init(producer_arrivals);
        pipeline.emptied[threadIdx.x].init(Tiling::CONSUMER_WARPS * WARP);
        fence_before_bulk();
    }
    __syncthreads();
}

/* This names a panel of a problem. The panel may lie past the problem's last, as padding. */
struct panel_place {
    const packed_problem &problem;
    int panel;

    __device__ bool real() const {
        return panel < problem.panels;
    }

    /* Returns the panel's inputs in row 0. */
    __device__ const bf16 *inputs() const {
        return problem.input +
               (problem.group_panels ? panel / problem.group_panels * problem.k : 0);
    }

    template <class Packing>
    __device__ const uint8_t *weights(int expert) const {
        size_t blocks = problem.k / Packing::K;
        return problem.weights + (expert * problem.panels + panel) * blocks * Packing::BYTES;
    }
};

/* The loads go past L1, since they may come before the wait. */
__device__ inline expert_tile fresh_tile(const packed_job &job, int index) {
    const expert_tile &tile = job.tiles[index];
    return {__ldcg(&tile.expert), __ldcg(&tile.first), __ldcg(&tile.count)};
}

/* Finds a panel from its number among all the problems' panels. */
__device__ inline panel_place panel_at(const packed_job &job, int panel) {
    int p = 0;
    while (p + 1 < job.problem_count && job.problems[p + 1].start <= panel)
        p++;
    return {job.problems[p], panel - job.problems[p].start};
}

struct tile_place {
    int first_strip;
    int entry;           /* An expert's tile has this place in the sort's list. */
    bool unused = false; /* All later tiles are then unused too. */
    expert_tile rows;    /* These count from the call's first row. A tile with none is skipped. */

    /* The tiles that run together share a dense matrix's weights and cover a band of rows,
     * whose inputs then stay in L2; or they share an expert's rows. */
    __device__ tile_place(const packed_job &job, int strips, int index) {
        if (job.tiles) {
            entry = index / job.n_tiles;
            first_strip = index % job.n_tiles * strips;
            return;
        }
        int band = index / (job.band_tiles * job.n_tiles),
            within = index % (job.band_tiles * job.n_tiles);
        int height = min(job.band_tiles, job.m_tiles - band * job.band_tiles);
        int first = (band * job.band_tiles + within % height) * job.tile_rows;
        first_strip = within / height * strips;
        rows = {0, first, min(job.tile_rows, job.m - first)};
    }

    /* Completes an expert's tile, once the list can be read. */
    __device__ void find_expert(const packed_job &job) {
        if (!job.tiles)
            return;
        expert_tile whole = fresh_tile(job, entry);
        unused = whole.count == 0;
        rows = clip_tile(whole, job.first_row, job.m);
    }

    __device__ panel_place panel_of(const packed_job &job, int strip) const {
        return panel_at(job, (first_strip + strip) / PANEL_STRIPS);
    }
};

/* Calls visit(tile, whether it is the first) for the calling thread block's tiles. If a last wave
 * of experts would leave half of the blocks idle, two blocks share each tile's rows. */
template <class Tiling, class Visit>
__device__ inline void each_tile(const packed_job &job, Visit visit) {
    int tiles = job.n_tiles * job.m_tiles, half = gridDim.x / 2;
    bool first = true;
    for (int wave = 0; wave < tiles; wave += gridDim.x) {
        bool shared =
            job.evens_last_wave &&
            (wave + half >= tiles || fresh_tile(job, (wave + half) / job.n_tiles).count == 0);
        int index = wave + (shared ? blockIdx.x / 2 : blockIdx.x);
        if (index >= tiles)
            return;
        tile_place tile(job, Tiling::STRIPS, index);
        tile.find_expert(job);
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
