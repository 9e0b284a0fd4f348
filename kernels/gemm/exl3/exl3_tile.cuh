/* The EXL3 GEMM kernel rotates, decodes and multiplies in one pass.
 *
 * Tiling: a thread block takes BLOCK_M rows by BLOCK_N outputs; exl3.cu lists the tilings. Each
 * warp fetches and decodes strips of its own. All warps fetch the rows one span of BLOCK_K ahead
 * and rotate them in shared memory, so nothing rotated is ever written to device memory. A gated
 * matrix takes two passes, between which the output holds silu(gate).
 *
 * Order of sums, in every tiling: the input is scaled and rotated in float32 and rounded to
 * float16; the steps of trellis.cuh are one chain from zero, blocks ascending; the sums are
 * rotated and scaled in float32. Neither rotation is normalised until that last scaling, which
 * keeps small inputs clear of float16's subnormals. */
#ifndef KERNELS_GEMM_EXL3_EXL3_TILE_CUH
#define KERNELS_GEMM_EXL3_EXL3_TILE_CUH

#include "base/slice.h"
#include "kernels/device/cuda/pipeline.cuh"
#include "kernels/gemm/exl3/exl3_steps.cuh"
#include "kernels/rowwise/pieces.cuh"

struct exl3_shape {
    /* A tile has up to block_m rows and block_n outputs. Its rows are rotated a span of block_k
     * inputs at a time. */
    int block_m, block_n, block_k;
    int warps;    /* The warps divide a tile's outputs. */
    int stages;   /* Each warp's pipeline holds this many blocks of codes. */
    int resident; /* This many thread blocks should fit a multiprocessor. */
};

/* A warp multiplies STRIPS strips of 16 outputs by up to OCTETS times 8 rows. */
template <exl3_shape SHAPE>
struct exl3_tiling {
    static constexpr int BLOCK_M = SHAPE.block_m, BLOCK_N = SHAPE.block_n, BLOCK_K = SHAPE.block_k,
                         WARPS = SHAPE.warps, STAGES = SHAPE.stages, RESIDENT = SHAPE.resident;
    static constexpr int THREADS = WARPS * WARP, RUNS = BLOCK_N / EXL3_RUN,
                         SPAN_RUNS = BLOCK_K / EXL3_RUN, STRIPS = RUNS * RUN_TILES / WARPS,
                         OCTETS = BLOCK_M / 8;
    static constexpr int TURN_OCTETS = RUNS == 1 ? OCTETS : 3; /* whose sums fit at once */
    /* The input of taller tiles is digested by a kernel of its own. */
    static constexpr bool DIGESTS = BLOCK_M <= MAX_DECODE_ROWS;

    struct shared {
        union {
            struct {
                uint4 codes[WARPS][STAGES][STRIPS * EXL3_MAX_BITS * WARP / 4];
                uint4 inputs[2][SPAN_RUNS][BLOCK_M][RUN_LANES];
            };
            alignas(16) float sums[8 * TURN_OCTETS][BLOCK_N + 4];
        };
        /* For each shard, these say where a row would begin if that shard held all of it. */
        const bf16 *sources[MAX_RANKS][BLOCK_M];
    };
};

template <class Tiling>
class exl3_tile {
    static constexpr int STRIPS = Tiling::STRIPS, RUNS = Tiling::RUNS, OCTETS = Tiling::OCTETS,
                         STAGES = Tiling::STAGES;
    static constexpr int SPAN_BLOCKS = Tiling::BLOCK_K / BLOCK_INPUTS;
    static constexpr int ROTATORS = Tiling::THREADS / RUN_LANES;
    static constexpr int ROWS_AT_ONCE = ROTATORS / Tiling::SPAN_RUNS;

  public:
    __device__ exl3_tile(const exl3_job &job, const exl3_problem &problem, slice outputs,
                         expert_tile rows)
        : job(job), problem(problem), outputs(outputs), rows(rows) {
    }

    __device__ void run() {
#pragma unroll 1
        for (int half = 0; half < problem.halves; half++) {
            int number = rows.expert * problem.halves + half;
            exl3_member member = problem.members[number];
            suh = suh_of(problem, number);
            start(member);
            if (member.codebook == CODEBOOK_MUL1)
                multiply<EXL3_MIN_BITS>(member.bits, mul1_codebook(member.codebook));
            else
                multiply<EXL3_MIN_BITS>(member.bits, folding_codebook(member.codebook));
            finish(number, half);
        }
    }

  private:
    const exl3_job &job;
    const exl3_problem &problem;
    const slice outputs;
    const expert_tile rows;
    typename Tiling::shared &shared = shared_as<typename Tiling::shared>();
    const int warp = uniform_warp_index();
    const int rotator = threadIdx.x / RUN_LANES, piece = threadIdx.x % RUN_LANES;
    const bool has_strips = warp * STRIPS * EXL3_TILE < outputs.count;
    const uint16_t *suh;
    const uint4 *codes; /* this lane's, in the next block to fetch */
    int blocks_to_fetch;
    uint4 span_suh;
    float sums[STRIPS][OCTETS][4];

    /* Every call commits a group of copies. */
    __device__ void fetch_codes(int bits, int slot) {
        int pieces = bits * WARP / 4;
#pragma unroll
        for (int i = 0; i < STRIPS * EXL3_MAX_BITS * WARP / 4; i += WARP)
            if (i < STRIPS * pieces)
                copy_async_if(blocks_to_fetch > 0 && i + lane_index() < STRIPS * pieces,
                              &shared.codes[warp][slot][i + lane_index()], codes + i);
        commit_copies();
        codes += RUN_TILES * pieces;
        blocks_to_fetch--;
    }

    /* A thread fetches the very inputs that it will rotate. */
    __device__ void fetch_inputs(int span) {
        int run = rotator % Tiling::SPAN_RUNS;
        int input = span * Tiling::BLOCK_K + run * EXL3_RUN + 8 * piece;
        if (input >= problem.k)
            return;
        span_suh = load16(suh + input);
        auto &sources = shared.sources[gathered_rank(&job.input_shards, input * sizeof(bf16))];
#pragma unroll
        for (int first = 0; first < Tiling::BLOCK_M; first += ROWS_AT_ONCE)
            if (int row = first + rotator / Tiling::SPAN_RUNS; row < rows.count)
                copy_async(&shared.inputs[span % 2][run][row][piece], sources[row] + input);
    }

    /* Rows and inputs past the last hold anything. */
    __device__ void rotate_inputs(int span) {
        int row = rotator / Tiling::SPAN_RUNS;
        uint4 *run = shared.inputs[span % 2][rotator % Tiling::SPAN_RUNS][row];
#pragma unroll 1
        for (int first = 2 * warp / Tiling::SPAN_RUNS; first < rows.count; first += ROWS_AT_ONCE) {
            uint4 part = rotated_inputs(run[piece], span_suh);
            __syncwarp();
            store_rotated(run, part, row % 2);
            run += ROWS_AT_ONCE * RUN_LANES;
        }
        __syncthreads();
    }

    /* A dense matrix's first blocks are fetched while the kernel before is still running. */
    __device__ void start(const exl3_member &member) {
        codes = first_codes(problem, member, outputs.first, warp * STRIPS);
        blocks_to_fetch = has_strips ? problem.k / BLOCK_INPUTS : 0;
#pragma unroll
        for (int slot = 0; slot < STAGES - 1; slot++)
            fetch_codes(member.bits, slot);
        await_inputs();
        if (int(threadIdx.x) < rows.count) {
            int row = rows.first + threadIdx.x;
            int group = problem.group_outputs ? outputs.first / problem.group_outputs : 0;
            size_t source = job.row_map ? job.row_map[row] / job.picks_per_input : row;
            shared.sources[0][threadIdx.x] =
                problem.input + source * problem.input_stride + group * problem.k;
#pragma unroll 1
            for (int rank = 0; rank < job.input_shards.ranks; rank++)
                shared.sources[rank][threadIdx.x] = shard_row_origin(job.input_shards, rank, row);
        }
        __syncthreads();
        span_suh = {};
        fetch_inputs(0);
        commit_copies();
        await_copies<0>();
#pragma unroll
        for (int i = 0; i < STRIPS * OCTETS * 4; i++)
            sums[i / 4 / OCTETS][i / 4 % OCTETS][i % 4] = 0;
    }

    /* Runs the code for `bits`, which is BITS or more. */
    template <int BITS, class Codebook>
    __device__ void multiply(int bits, const Codebook &codebook) {
        if constexpr (BITS < EXL3_MAX_BITS)
            if (bits > BITS)
                return multiply<BITS + 1>(bits, codebook);
        int slot = 0, vacant = STAGES - 1;
#pragma unroll 1
        for (int span = 0, left = problem.k / BLOCK_INPUTS; left > 0; span++, left -= SPAN_BLOCKS) {
            rotate_inputs(span);
            fetch_inputs(span + 1);
#pragma unroll 1
            for (int block = 0; block < min(left, SPAN_BLOCKS); block++) {
                await_copies<STAGES - 2>();
                __syncwarp();
                fetch_codes(BITS, vacant);
                if (RUNS == 1 || has_strips)
                    multiply_block<BITS, RUN_LANES, 1>(
                        sums, codebook, shared.codes[warp][slot],
                        shared.inputs[span % 2][block / 2][0] + block % 2 * 8, rows.count);
                vacant = slot;
                slot = slot + 1 == STAGES ? 0 : slot + 1;
            }
            /* The next inputs were committed with the span's first block. */
            await_copies<SPAN_BLOCKS - 1>();
        }
        await_copies<0>();
    }

    __device__ void write(size_t at, octet y, int half, uint4 gates) const {
        if (problem.float_output) {
            float *to = static_cast<float *>(problem.output) + at;
            if (problem.whole_octets)
                return store_octet(to, y);
#pragma unroll
            for (int i = 0; i < 8; i++)
                to[i] = y[i];
            return;
        }
        bf16 *to = static_cast<bf16 *>(problem.output) + at;
        if (half == HALF_UP)
            store16(to, gated_ups(y, gates, job.swiglu_limit));
        else
            store16(to, problem.halves == 2 ? activated_gates(y, job.swiglu_limit) : pack(y));
    }

    __device__ void finish(int member, int half) {
        constexpr int TURN_ROWS = 8 * Tiling::TURN_OCTETS;
        int column = rotator % RUNS * EXL3_RUN + 8 * piece;
        bool real = column < outputs.count;
        int output = outputs.first + (real ? column : 0);
        octet scales = output_scales(problem, member, output);
        bool for_next = Tiling::BLOCK_M == WIDE_TILE_ROWS && half == HALF_UP && problem.next_suh;
#pragma unroll
        for (int first = 0; first < Tiling::BLOCK_M; first += TURN_ROWS) {
            if (first >= rows.count)
                break;
            __syncthreads();
            spread_sums<Tiling::TURN_OCTETS>(shared.sums, sums, first / 8, warp * STRIPS);
            __syncthreads();
            int count = min(rows.count - first, TURN_ROWS);
#pragma unroll 1
            for (int done = 0; done + 2 * warp / RUNS < count; done += ROTATORS / RUNS) {
                int row = done + rotator / RUNS;
                size_t at = size_t(rows.first + first + row) * problem.output_stride + output;
                bool wanted = real && row < count;
                uint4 gates = {};
                if (wanted && half == HALF_UP)
                    gates = load16(static_cast<const bf16 *>(problem.output) + at);
                octet y = load_octet(&shared.sums[row][column]);
                rotate(y);
                if (for_next)
                    store_for_next(static_cast<bf16 *>(problem.output) + at,
                                   gated_ups(y * scales, gates, job.swiglu_limit),
                                   next_suh_at(problem, rows.expert, output), wanted);
                else if (wanted)
                    write(at, y * scales, half, gates);
            }
        }
        __syncthreads();
    }
};

__device__ inline bool is_used(const exl3_job &job, int tile) {
    return tile < job.tile_count && (!job.tiles || job.tiles[tile / job.n_tiles].count > 0);
}

/* Returns the rows of tile number `index` along M, counted from the call's first row. */
__device__ inline expert_tile tile_rows(const exl3_job &job, int index, int height) {
    if (!job.tiles)
        return {0, index * height, min(height, job.m - index * height)};
    return clip_tile(job.tiles[index], job.first_row, job.m);
}

/* If a last wave of wide tiles would leave half of the GPU idle, two blocks share each tile's
 * outputs. */
template <class Tiling>
__global__
__launch_bounds__(Tiling::THREADS,
                  Tiling::RESIDENT) void exl3_tiles(const __grid_constant__ exl3_job job) {
    if (job.tiles)
        await_inputs();
    int tile = blockIdx.x, place = tile % job.wave_tiles;
    slice outputs = {0, Tiling::BLOCK_N};
    if (Tiling::RUNS > 1 && !is_used(job, tile - place + job.wave_tiles / 2)) {
        tile += place / 2 - place;
        outputs = {place % 2 * Tiling::BLOCK_N / 2, Tiling::BLOCK_N / 2};
    }
    if (tile >= job.tile_count)
        return await_inputs();
    int column = tile % job.n_tiles, p = 0;
    while (p + 1 < job.problem_count && job.problems[p + 1].start <= column)
        p++;
    const exl3_problem &problem = job.problems[p];
    outputs.first += (column - problem.start) * Tiling::BLOCK_N;
    outputs.count = min(outputs.count, problem.n - outputs.first);
    expert_tile rows = tile_rows(job, tile / job.n_tiles, Tiling::BLOCK_M);
    if (rows.count <= 0 || outputs.count <= 0)
        return await_inputs();
    exl3_tile<Tiling>(job, problem, outputs, rows).run();
    /* The tile is found again, since no register is free to keep it meanwhile. */
    if constexpr (Tiling::DIGESTS) {
        int own = kept(int(blockIdx.x));
        rows = tile_rows(job, own / job.n_tiles, Tiling::BLOCK_M);
        digest_together(job.input_shards, job.digest_key, {rows.first, rows.count},
                        own % job.n_tiles * Tiling::WARPS + warp_index(),
                        job.n_tiles * Tiling::WARPS);
    }
}

#endif
