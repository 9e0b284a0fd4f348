/* This kernel serves EXL3 experts whose input is rotated already, so it only decodes and
 * multiplies.
 *
 * Tiling: a thread block takes up to 72 rows by two runs of 128 outputs, which for a gated matrix
 * are the gate and up of the same outputs. Half of the warps take each run. All fetch the next
 * block of 64 inputs and their own codes for it, while they multiply the last. Two thread blocks
 * share a multiprocessor, so that one multiplies while the other waits or stores.
 *
 * Order of sums: exl3_tile.cuh gives it, and the two kernels share their steps. */
#include "kernels/device/cuda/pipeline.cuh"
#include "kernels/gemm/exl3/exl3_steps.cuh"

namespace {

constexpr int WARPS = 4, THREADS = WARPS * WARP, RUN_WARPS = WARPS / 2,
              STRIPS = RUN_TILES / RUN_WARPS;
constexpr int OCTETS = WIDE_TILE_ROWS / 8, TURN_OCTETS = 5;

/* A thread fetches one piece of a block from each of COPIES rows, which lie ROW_GAP apart. */
constexpr int ROW_PIECES = BLOCK_INPUTS / 8, ROW_GAP = THREADS / ROW_PIECES,
              COPIES = (WIDE_TILE_ROWS + ROW_GAP - 1) / ROW_GAP;

/* At the usual width, tall tiles have code that multiplies TALL_OCTETS without a branch. Code for
 * each height would be slower, since the thread blocks of a multiprocessor then miss its
 * instruction cache. */
constexpr int USUAL_BITS = 4, TALL_ROWS = 41, TALL_OCTETS = 7;

union tile_memory {
    struct stage {
        uint4 inputs[WIDE_TILE_ROWS][ROW_PIECES];
        uint4 codes[WARPS][STRIPS * EXL3_MAX_BITS * WARP / 4];
    } stages[2];
    float sums[8 * TURN_OCTETS][2 * EXL3_RUN + 4];
};
static_assert(sizeof(tile_memory) <= 48 * 1024, "Two must fit a GB10's multiprocessor.");

class rotated_tile {
  public:
    __device__ rotated_tile(const exl3_job &job, int first_output, expert_tile rows)
        : job(job), problem(job.problems[0]), first_output(first_output), rows(rows) {
    }

    __device__ void run() {
        int run = warp / RUN_WARPS;
        exl3_member member = problem.members[member_of(run)];
        codes = first_codes(problem, member, output_of(run), warp % RUN_WARPS * STRIPS);
        find_inputs();
        if (member.codebook == CODEBOOK_MUL1)
            multiply<EXL3_MIN_BITS>(member.bits, mul1_codebook(member.codebook));
        else
            multiply<EXL3_MIN_BITS>(member.bits, folding_codebook(member.codebook));
        finish();
    }

  private:
    const exl3_job &job;
    const exl3_problem &problem;
    const int first_output;
    const expert_tile rows;
    tile_memory &shared = shared_as<tile_memory>();
    const int warp = uniform_warp_index();
    /* The next three are this thread's, for the next block to fetch. */
    const uint4 *codes;
    const char *top; /* in row 0 */
    int column = threadIdx.x % ROW_PIECES * 8;
    uint32_t stride_bytes, sources[COPIES];
    int shard_end;
    float sums[STRIPS][OCTETS][4];

    __device__ bool has_run(int run) const {
        return problem.gated || first_output + run * EXL3_RUN < problem.n;
    }

    __device__ int member_of(int run) const {
        return problem.gated ? 2 * rows.expert + run : rows.expert;
    }

    /* Past the matrix's end, the second run repeats the first and is not stored. */
    __device__ int output_of(int run) const {
        return first_output + (!problem.gated && has_run(run) ? run * EXL3_RUN : 0);
    }

    __device__ void find_inputs() {
#pragma unroll
        for (int i = 0; i < COPIES; i++) {
            int row = rows.first + min(int(threadIdx.x) / ROW_PIECES + i * ROW_GAP, rows.count - 1);
            sources[i] = job.row_map ? job.row_map[row] / job.picks_per_input : row;
        }
        top = reinterpret_cast<const char *>(problem.input + column);
        stride_bytes = problem.input_stride * sizeof(bf16);
        shard_end = job.input_shards.ranks ? 0 : problem.k;
    }

    template <int BITS>
    __device__ void fetch(tile_memory::stage &to) {
        constexpr int STRIP_PIECES = BITS * WARP / 4;
        static_assert(STRIPS * STRIP_PIECES % WARP == 0);
        if (column >= shard_end) {
            shard_column found(job.input_shards, column);
            top = reinterpret_cast<const char *>(found.top);
            stride_bytes = found.stride * sizeof(bf16);
            shard_end = found.end;
        }
#pragma unroll
        for (int i = 0; i < STRIPS * STRIP_PIECES; i += WARP)
            copy_async(&to.codes[warp][i + lane_index()], codes + i);
        int row = threadIdx.x / ROW_PIECES;
        uint4 *first = &to.inputs[row][(threadIdx.x % ROW_PIECES) ^ (row % 2 * 4)];
#pragma unroll
        for (int i = 0; i < COPIES; i++)
            copy_async_if(row + i * ROW_GAP < rows.count, first + i * ROW_GAP * ROW_PIECES,
                          top + size_t(sources[i]) * stride_bytes);
        commit_copies();
        codes += RUN_TILES * STRIP_PIECES;
        top += BLOCK_INPUTS * sizeof(bf16);
        column += BLOCK_INPUTS;
    }

    /* The gate's warps and up's may run different instances of this, and meet at a named barrier.
     */
    template <int BITS, int SURE_OCTETS, class Codebook>
    __device__ void multiply_blocks(const Codebook &codebook) {
        fetch<BITS>(shared.stages[0]);
#pragma unroll
        for (int i = 0; i < STRIPS * OCTETS * 4; i++)
            sums[i / 4 / OCTETS][i / 4 % OCTETS][i % 4] = 0;
#pragma unroll 1
        for (int left = problem.k / BLOCK_INPUTS, slot = 0; left > 0; left--, slot ^= 1) {
            await_copies<0>();
            team_sync<THREADS>(1);
            if (left > 1)
                fetch<BITS>(shared.stages[slot ^ 1]);
            multiply_block<BITS, ROW_PIECES, SURE_OCTETS>(
                sums, codebook, shared.stages[slot].codes[warp], shared.stages[slot].inputs[0],
                rows.count);
        }
    }

    /* Runs the code for `bits`, which is BITS or more. */
    template <int BITS, class Codebook>
    __device__ void multiply(int bits, const Codebook &codebook) {
        if constexpr (BITS < EXL3_MAX_BITS)
            if (bits > BITS)
                return multiply<BITS + 1>(bits, codebook);
        if constexpr (BITS == USUAL_BITS)
            if (rows.count >= TALL_ROWS)
                return multiply_blocks<BITS, TALL_OCTETS>(codebook);
        multiply_blocks<BITS, 1>(codebook);
    }

    /* Half a warp takes both runs of a row. */
    __device__ void finish() {
        int within = threadIdx.x % RUN_LANES * 8;
        octet scales[2];
#pragma unroll
        for (int run = 0; run < 2; run++)
            scales[run] = output_scales(problem, member_of(run), output_of(run) + within);
        uint4 next_suh = next_suh_at(problem, rows.expert, first_output + within);
#pragma unroll
        for (int first = 0; first < WIDE_TILE_ROWS; first += 8 * TURN_OCTETS) {
            if (first >= rows.count)
                break;
            __syncthreads();
            spread_sums<TURN_OCTETS>(shared.sums, sums, first / 8, warp * STRIPS);
            __syncthreads();
            int count = min(rows.count - first, 8 * TURN_OCTETS);
#pragma unroll 1
            for (int pair = 2 * warp; pair < count; pair += 2 * WARPS) {
                int row = pair + lane_index() / RUN_LANES;
                octet y[2];
#pragma unroll
                for (int run = 0; run < 2; run++) {
                    y[run] = load_octet(&shared.sums[row][run * EXL3_RUN + within]);
                    rotate(y[run]);
                    y[run] = y[run] * scales[run];
                }
                bf16 *to = static_cast<bf16 *>(problem.output) +
                           size_t(rows.first + first + row) * problem.output_stride + first_output +
                           within;
                write(to, y, next_suh, row < count);
            }
        }
    }

    __device__ void write(bf16 *to, const octet (&y)[2], uint4 next_suh, bool wanted) const {
        if (!problem.gated) {
#pragma unroll
            for (int run = 0; run < 2; run++)
                if (wanted && has_run(run))
                    store16(to + run * EXL3_RUN, pack(y[run]));
            return;
        }
        uint4 outputs = gated_ups(y[HALF_UP], activated_gates(y[HALF_GATE], job.swiglu_limit),
                                  job.swiglu_limit);
        if (problem.next_suh)
            store_for_next(to, outputs, next_suh, wanted);
        else if (wanted)
            store16(to, outputs);
    }
};

PORTABLE int tile_outputs(const exl3_problem &problem) {
    return problem.gated ? EXL3_RUN : 2 * EXL3_RUN;
}

/* Neighbouring thread blocks share their rows. */
__global__ __launch_bounds__(THREADS,
                             2) void exl3_rotated_tiles(const __grid_constant__ exl3_job job) {
    await_inputs();
    expert_tile rows = clip_tile(job.tiles[blockIdx.x / job.n_tiles], job.first_row, job.m);
    if (rows.count > 0)
        rotated_tile(job, blockIdx.x % job.n_tiles * tile_outputs(job.problems[0]), rows).run();
}

} // namespace

void launch_exl3_rotated(device *gpu, exl3_job job) {
    digest_input_alone(gpu, job);
    job.n_tiles = ceil_div(job.problems[0].n, tile_outputs(job.problems[0]));
    launch(gpu, exl3_rotated_tiles, job.n_tiles * job.m_tiles, THREADS, job, sizeof(tile_memory));
}
