/* The GEMM kernel for quantised inputs, which multiplies 8-bit and 4-bit codes as they are.
 *
 * Tiling: as in tile_kernel.cuh, producer warps fill a pipeline and consumer warps multiply, with
 * the weights as the MMA's A operand. A stage holds one run of each of the tile's rows. A consumer
 * warp keeps that run of its one or two strips in registers, and takes the rows eight at a time.
 * A tall tile of a gated matrix has one run of outputs, which its consumers can quantise.
 *
 * Order of sums: that of scaled_packed.cuh, whatever the tiling. */
#include "kernels/gemm/scaled/scaled_packed.cuh"
#include "kernels/gemm/tile_kernel.cuh"
#include "kernels/gemm/tile_launch.cuh"
#include "kernels/rowwise/quantise.cuh"

namespace {

// clang-format off
using low_tiling = tiling<tile_shape{.block_m = 32, .block_n = 64, .block_k = RUN_VALUES,
    .warps_m = 1, .warps_n = 4, .heights = HEIGHTS<4>, .producer_warps = 2, .resident = 2}>;
template <int ROWS>
using tiling_of_height = tiling<tile_shape{.block_m = ROWS, .block_n = 256, .block_k = RUN_VALUES,
    .warps_m = 1, .warps_n = 8, .heights = HEIGHTS<ROWS / 8>, .producer_warps = 4, .resident = 1}>;
// clang-format on

/* NVFP4 weights are mostly experts, whose tiles are no taller. With more rows their emulated MMAs
 * would spill. */
template <class Packing>
using tall_tiling = tiling_of_height<Packing::BYTES == NVFP4_BLOCK_BYTES ? WIDE_TILE_ROWS : 96>;

static_assert(low_tiling::BLOCK_M >= NARROW_TILE_ROWS);

template <class Packing, class Tiling>
struct run_pipeline {
    static constexpr int BLOCKS = RUN_VALUES / Packing::K;

    struct alignas(128) stage {
        /* A run is an odd number of pieces, so eight rows' pieces never share a bank. */
        uint4 inputs[Tiling::BLOCK_M][RUN_BYTES / 16];
        uint8_t weights[Tiling::PANELS][BLOCKS][Packing::BYTES];
    };
    static constexpr int STAGES = Tiling::SHARED_BYTES / sizeof(stage);
    static_assert(STAGES >= 2);

    stage stages[STAGES];
    mbarrier filled[STAGES], emptied[STAGES];
};

/* A thread copies the same piece of each run, from COPIES rows. */
template <class Packing, class Tiling>
class run_producer : panel_producer<Packing, Tiling, run_pipeline<Packing, Tiling>> {
    using base = panel_producer<Packing, Tiling, run_pipeline<Packing, Tiling>>;
    using base::job, base::pipeline, base::cursor, base::thread;
    static constexpr int PIECES = RUN_BYTES / 16, ROWS_AT_ONCE = base::THREADS / PIECES;
    static constexpr int COPIES = (Tiling::BLOCK_M + ROWS_AT_ONCE - 1) / ROWS_AT_ONCE;

  public:
    using base::ARRIVALS;

    __device__ explicit run_producer(const packed_job &job) : base(job) {
    }

    __device__ void run() {
        if (job.late_tiles)
            await_job_inputs(job);
        each_tile<Tiling>(job, [&](const tile_place &tile, bool first) { load(tile, first); });
        commit_copies();
        await_copies<0>();
    }

  private:
    struct run_column {
        const char *top; /* This is the run in row 0. */
        uint32_t stride;
    };

    __device__ run_column find_run(const packed_problem &problem, int run) const {
        uint32_t byte = run * RUN_BYTES;
        const gathered &shards = job.input_shards;
        if (shards.ranks == 0)
            return {reinterpret_cast<const char *>(problem.input) + byte,
                    uint32_t(problem.input_stride)};
        int rank = gathered_rank(&shards, byte);
        return {gathered_at(&shards, 0, byte), shards.bounds[rank + 1] - shards.bounds[rank]};
    }

    __device__ void load(const tile_place &tile, bool early) {
        const packed_problem &problem = tile.panel_of(job, 0).problem;
        int runs = problem.k / RUN_VALUES, ahead = base::begin_tile(tile, runs, early);
        int piece = thread % PIECES, row = thread / PIECES;
        int rows_left = row < ROWS_AT_ONCE ? tile.rows.count - row : 0;
        uint32_t sources[COPIES];
#pragma unroll
        for (int i = 0; i < COPIES; i++) {
            int source = tile.rows.first + min(row + i * ROWS_AT_ONCE, tile.rows.count - 1);
            sources[i] = job.row_map ? job.row_map[source] / job.picks_per_input : source;
        }
#pragma unroll 1
        for (int run = 0; run < runs; run++, cursor.advance()) {
            run_column column = find_run(problem, run);
            if (run >= ahead)
                base::begin_stage();
            uint4 *to = pipeline.stages[cursor.slot].inputs[0] + thread;
#pragma unroll
            for (int i = 0; i < COPIES; i++)
                copy_async_if(i * ROWS_AT_ONCE < rows_left, to + i * ROWS_AT_ONCE * PIECES,
                              column.top + size_t(sources[i]) * column.stride + 16 * piece);
            pipeline.filled[cursor.slot].arrive_after_copies();
        }
    }
};

template <class Packing, class Tiling>
class run_consumer : tile_sums<Tiling::WARP_STRIPS, Tiling::OCTETS> {
    using base = tile_sums<Tiling::WARP_STRIPS, Tiling::OCTETS>;
    using base::job, base::sums, base::scales, base::swiglu, base::write;
    using pipeline_type = run_pipeline<Packing, Tiling>;
    static constexpr int STRIPS = Tiling::WARP_STRIPS, OCTETS = Tiling::OCTETS;
    static constexpr bool HOLDS_A_RUN = Tiling::PANELS * PANEL_N / 2 == RUN_VALUES;

  public:
    __device__ explicit run_consumer(const packed_job &job) : base(job) {
    }

    __device__ void run() {
        await_job_inputs(job);
        each_tile<Tiling>(job, [&](const tile_place &tile, bool) {
            digest_tile_rows<Tiling>(job, tile, warp);
            panel_place place = tile.panel_of(job, strip);
            int count = place.real() ? tile.rows.count : 0;
            scales = reinterpret_cast<const float2 *>(place.problem.scales)[tile.rows.expert];
            multiply(place.problem, count);
            if constexpr (HOLDS_A_RUN)
                if (dtype_has_runs(job.run_type))
                    return write_runs(tile);
            release_stage();
            write(place, strip % PANEL_STRIPS, {tile.rows.expert, tile.rows.first, count});
        });
        finish_job(job);
    }

  private:
    pipeline_type &pipeline = shared_as<pipeline_type>();
    pipeline_cursor<pipeline_type::STAGES> cursor;
    const int warp = uniform_warp_index(), strip = warp * STRIPS;

    /* A run's eight pieces of codes are the B operands of its four MMAs, two each. */
    __device__ static input_run load_inputs(const uint4 (*rows)[RUN_BYTES / 16]) {
        input_run run;
#pragma unroll
        for (int half = 0; half < 2; half++) {
            uint4 words = load_quarters<false>(
                shared_address(&rows[lane_index() % 8][4 * half + lane_index() / 8]));
            run.codes[2 * half] = {words.x, words.y};
            run.codes[2 * half + 1] = {words.z, words.w};
        }
        Packing::load_scales(run, reinterpret_cast<const uint8_t *>(rows[lane_g()]) + RUN_VALUES);
        return run;
    }

    /* Rows past `count` hold anything, and their sums are never stored. */
    __device__ void consume(const typename pipeline_type::stage &stage, int count, bool gated) {
        typename Packing::strip weights[STRIPS];
#pragma unroll
        for (int s = 0; s < STRIPS; s++)
            weights[s].load(stage.weights[strip / PANEL_STRIPS][0], strip % PANEL_STRIPS + s,
                            gated);
#pragma unroll
        for (int o = 0; o < OCTETS; o++) {
            if (8 * o >= count)
                break;
            input_run run = load_inputs(stage.inputs + 8 * o);
#pragma unroll
            for (int s = 0; s < STRIPS; s++)
                Packing::add_run(sums[s][o], weights[s], run);
        }
    }

    __device__ void release_stage() {
        pipeline.emptied[cursor.slot].arrive();
        cursor.advance();
    }

    /* The caller releases the last stage. */
    __device__ void multiply(const packed_problem &problem, int count) {
        base::clear();
#pragma unroll 1
        for (int left = problem.k / RUN_VALUES;; release_stage()) {
            pipeline.filled[cursor.slot].await(cursor.parity);
            consume(pipeline.stages[cursor.slot], count, problem.gated);
            if (--left == 0)
                return;
        }
    }

    /* A row of the tile's outputs in bf16. The padding spreads rows over the banks. */
    struct output_row {
        uint32_t pairs[RUN_VALUES / 2], padding[4];
    };

    /* A lane has two neighbouring outputs of two rows of each octet. */
    __device__ void deposit_outputs(output_row *rows) const {
        int pair =
            ((8 * (strip / PANEL_STRIPS) + lane_g()) * PANEL_STRIPS + strip % PANEL_STRIPS) / 2;
#pragma unroll
        for (int i = 0; i < 2 * OCTETS; i++) {
            auto output = [&](int s) {
                return swiglu(sums[s][i / 2][i % 2] * scales.x,
                              sums[s][i / 2][2 + i % 2] * scales.y);
            };
            rows[i / 2 * 8 + 2 * lane_t() + i % 2].pairs[pair] = pack_pair(output(0), output(1));
        }
    }

    /* Each warp has a part of every row's run, so the outputs meet in the last stage. */
    __device__ void write_runs(const tile_place &tile) {
        static_assert(STRIPS == 2 &&
                      sizeof(output_row[Tiling::BLOCK_M]) <= sizeof(typename pipeline_type::stage));
        constexpr int THREADS = Tiling::CONSUMER_WARPS * WARP;
        auto *rows = reinterpret_cast<output_row *>(&pipeline.stages[cursor.slot]);
        team_sync<THREADS>(1);
        deposit_outputs(rows);
        team_sync<THREADS>(1);
        const packed_problem &problem = job.problems[0];
        char *runs =
            static_cast<char *>(problem.output) + tile.first_strip / Tiling::STRIPS * RUN_BYTES;
#pragma unroll 1
        for (int first = warp * WARP / RUN_LANES; first < tile.rows.count;
             first += THREADS / RUN_LANES) {
            int r = first + lane_index() / RUN_LANES;
            store_run(job.run_type, runs + size_t(tile.rows.first + r) * problem.output_stride,
                      unpack(load16(rows[r].pairs + lane_index() % RUN_LANES * 4)),
                      r < tile.rows.count);
        }
        release_stage();
    }
};

template <class Packing, class Tiling>
__global__
__launch_bounds__(Tiling::THREADS,
                  Tiling::RESIDENT) void gemm_scaled(const __grid_constant__ packed_job job) {
    run_warps<Tiling, run_pipeline<Packing, Tiling>, run_producer<Packing, Tiling>,
              run_consumer<Packing, Tiling>>(job);
}

template <class Packing, class Tiling>
void launch_as(device *gpu, packed_job &job, int tile_rows) {
    launch_tiles<Tiling>(gpu, job, tile_rows, gemm_scaled<Packing, Tiling>,
                         sizeof(run_pipeline<Packing, Tiling>));
}

/* Returns the height of the fewest tiles that hold the job's rows about equally. */
template <class Tiling>
int even_height(const packed_job &job) {
    return 8 * ceil_div(job.m, 8 * ceil_div(job.m, Tiling::BLOCK_M));
}

/* Tall tiles read the weights the fewest times, but a few of them would leave the GPU idle. Only
 * they hold a run of outputs, so a call that makes runs takes lower ones of that width instead. */
template <class Packing>
void launch_packing(device *gpu, packed_job &job) {
    using tall = tall_tiling<Packing>;
    static_assert(tall::BLOCK_M >= WIDE_TILE_ROWS);
    bool makes_runs = dtype_has_runs(job.run_type);
    if (job.tiles && job.tile_rows == NARROW_TILE_ROWS && !makes_runs)
        return launch_as<Packing, low_tiling>(gpu, job, job.tile_rows);
    if (job.tiles)
        return launch_as<Packing, tall>(gpu, job, job.tile_rows);
    int height = even_height<tall>(job);
    if (job.m > low_tiling::BLOCK_M &&
        2 * lay_out(job, tall::STRIPS, height) >= gpu->multiprocessors)
        return launch_as<Packing, tall>(gpu, job, height);
    if (makes_runs)
        return launch_as<Packing, tall>(gpu, job, even_height<low_tiling>(job));
    launch_as<Packing, low_tiling>(gpu, job, even_height<low_tiling>(job));
}

} // namespace

void launch_scaled(device *gpu, matrix_format format, packed_job job) {
    with_scaled_packing(format, [&](auto packing) { launch_packing<decltype(packing)>(gpu, job); });
}
