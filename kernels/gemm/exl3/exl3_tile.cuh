/* One thread block's share of an EXL3 product: some runs of outputs for some rows.
 *
 * Each warp fetches and decodes strips of its own. All of them fetch the rows a span of inputs
 * ahead and rotate them in shared memory, so nothing rotated is ever written to device memory. A
 * gated matrix takes two passes, between which the output holds silu(gate).
 *
 * The order of an output's sum is the same in every tiling. The input is scaled and rotated in
 * float32 and rounded to float16; the steps of trellis.cuh are one chain from zero, blocks
 * ascending; the sums are rotated and scaled in float32. Neither rotation is normalised until that
 * last scaling, which keeps small inputs clear of float16's subnormals. */
#ifndef KERNELS_GEMM_EXL3_EXL3_TILE_CUH
#define KERNELS_GEMM_EXL3_EXL3_TILE_CUH

#include "base/slice.h"
#include "kernels/device/cuda/launch.cuh"
#include "kernels/device/cuda/pipeline.cuh"
#include "kernels/gemm/exl3/rotation.cuh"
#include "kernels/gemm/exl3/trellis.cuh"

struct exl3_part {
    const exl3_member *members;
    const uint16_t *scales;
    const uint8_t *trellises;
    const bf16 *input;
    void *output;
    int input_stride, output_stride;
    int inputs, outputs, group_outputs, halves;
    int first_column; /* of tiles, among all the parts' */
    bool float_output;
    bool whole_octets; /* the output can be stored eight values at a time */
};

struct exl3_job {
    exl3_part parts[MAX_GEMM_PROBLEMS];
    int part_count, columns, first_row, rows, picks_per_input;
    int tile_count, wave_tiles; /* a wave is a tile for each multiprocessor */
    float swiglu_limit;
    const int32_t *row_map;
    const expert_tile *tiles;
};

/* Each of WARPS warps multiplies STRIPS strips by up to 8 * OCTETS rows. A span is SPAN_RUNS runs
 * of inputs, and a warp's ring holds DEPTH blocks. */
template <int WARPS_, int STRIPS_, int OCTETS_, int SPAN_RUNS_, int DEPTH_, int RESIDENT_>
struct exl3_tiling {
    static constexpr int WARPS = WARPS_, STRIPS = STRIPS_, OCTETS = OCTETS_, SPAN_RUNS = SPAN_RUNS_,
                         DEPTH = DEPTH_, RESIDENT = RESIDENT_;
    static constexpr int THREADS = WARPS * WARP, RUNS = WARPS * STRIPS / RUN_TILES;
    static constexpr int OUTPUTS = RUNS * EXL3_RUN, ROWS = 8 * OCTETS, SPAN = SPAN_RUNS * EXL3_RUN;
    static constexpr int TURN_OCTETS = RUNS == 1 ? OCTETS : 3; /* whose sums fit at once */

    struct shared {
        union {
            struct {
                uint4 codes[WARPS][DEPTH][STRIPS * EXL3_MAX_BITS * WARP / 4];
                /* Once rotated, a row is [block][pair][tile]; odd rows swap their pairs, so that
                 * two rows are read without a bank conflict. */
                uint4 inputs[2][SPAN_RUNS][ROWS][RUN_LANES];
            };
            alignas(16) float sums[8 * TURN_OCTETS][OUTPUTS + 4];
        };
        const bf16 *sources[ROWS];
    };
};

template <class Tiling>
class exl3_tile {
    static constexpr int STRIPS = Tiling::STRIPS, RUNS = Tiling::RUNS, OCTETS = Tiling::OCTETS,
                         DEPTH = Tiling::DEPTH;
    static constexpr int SPAN_BLOCKS = Tiling::SPAN / BLOCK_INPUTS;
    static constexpr int ROTATORS = Tiling::THREADS / RUN_LANES;
    static constexpr int ROWS_AT_ONCE = ROTATORS / Tiling::SPAN_RUNS;

  public:
    __device__ exl3_tile(const exl3_job &job, const exl3_part &part, slice outputs,
                         expert_tile rows)
        : job(job), part(part), outputs(outputs), rows(rows) {
    }

    __device__ void run() {
#pragma unroll 1
        for (int half = 0; half < part.halves; half++) {
            int number = rows.expert * part.halves + half;
            exl3_member member = part.members[number];
            suh = part.scales + size_t(number) * (part.inputs + part.outputs);
            start(member);
            if (member.codebook == CODEBOOK_MUL1)
                multiply<EXL3_MIN_BITS>(member.bits, mul1_codebook(member.codebook));
            else
                multiply<EXL3_MIN_BITS>(member.bits, folding_codebook(member.codebook));
            finish(member, half);
        }
    }

  private:
    const exl3_job &job;
    const exl3_part &part;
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
        int input = span * Tiling::SPAN + run * EXL3_RUN + 8 * piece;
        if (input >= part.inputs)
            return;
        span_suh = load16(suh + input);
#pragma unroll
        for (int first = 0; first < Tiling::ROWS; first += ROWS_AT_ONCE)
            if (int row = first + rotator / Tiling::SPAN_RUNS; row < rows.count)
                copy_async(&shared.inputs[span % 2][run][row][piece], shared.sources[row] + input);
    }

    /* Rows and inputs past the last hold anything. */
    __device__ void rotate_inputs(int span) {
        int row = rotator / Tiling::SPAN_RUNS;
        uint4 *run = shared.inputs[span % 2][rotator % Tiling::SPAN_RUNS][row];
        int place = 2 * (piece / 8 * 8 + row % 2 * 4 + piece / 2 % 4) + piece % 2;
#pragma unroll 1
        for (int first = 2 * warp / Tiling::SPAN_RUNS; first < rows.count; first += ROWS_AT_ONCE) {
            octet x = unpack(run[piece]) * unpack_halves(span_suh);
            rotate(x);
            __syncwarp();
            uint2 *to = reinterpret_cast<uint2 *>(run);
            to[place] = {pack_halves(x[0], x[1]), pack_halves(x[2], x[3])};
            to[place ^ 8] = {pack_halves(x[4], x[5]), pack_halves(x[6], x[7])};
            run += ROWS_AT_ONCE * RUN_LANES;
        }
        __syncthreads();
    }

    /* A dense matrix's first blocks are fetched while the kernel before is still running. */
    __device__ void start(const exl3_member &member) {
        int strip = warp * STRIPS;
        codes = reinterpret_cast<const uint4 *>(
                    part.trellises + trellis_bytes(member.bits_before, part.outputs, part.inputs) +
                    trellis_bytes(member.bits, outputs.first + strip / RUN_TILES * EXL3_RUN,
                                  part.inputs) +
                    trellis_bytes(member.bits, strip % RUN_TILES * EXL3_TILE, BLOCK_INPUTS)) +
                lane_index();
        blocks_to_fetch = has_strips ? part.inputs / BLOCK_INPUTS : 0;
#pragma unroll
        for (int slot = 0; slot < DEPTH - 1; slot++)
            fetch_codes(member.bits, slot);
        await_inputs();
        if (int(threadIdx.x) < rows.count) {
            int row = rows.first + threadIdx.x;
            int group = part.group_outputs ? outputs.first / part.group_outputs : 0;
            size_t source = job.row_map ? job.row_map[row] / job.picks_per_input : row;
            shared.sources[threadIdx.x] =
                part.input + source * part.input_stride + group * part.inputs;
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

    template <int BITS, class Codebook>
    __device__ void consume(const Codebook &codebook, const uint4 *block_codes,
                            const uint4 *inputs) {
        const uint32_t *words = reinterpret_cast<const uint32_t *>(block_codes);
#pragma unroll
        for (int pair = 0; pair < 2; pair++) {
            const uint4 *mine =
                inputs + lane_g() * RUN_LANES + (pair ^ lane_g() % 2) * 4 + lane_t();
            uint4 a[STRIPS][2], next = *mine;
#pragma unroll
            for (int s = 0; s < STRIPS; s++) {
                lane_codes<BITS> strip(words + s * lane_codes<BITS>::STRIP_WORDS);
                a[s][0] = strip.operand(codebook, pair, 0);
                a[s][1] = strip.operand(codebook, pair, 1);
            }
#pragma unroll
            for (int o = 0; o < OCTETS; o++) {
                if (o > 0 && 8 * o >= rows.count)
                    break;
                uint4 b = next;
                if (o + 1 < OCTETS)
                    next = mine[8 * (o + 1) * RUN_LANES];
#pragma unroll
                for (int s = 0; s < STRIPS; s++)
                    mma_halves(sums[s][o], a[s][0], b.x, b.y);
#pragma unroll
                for (int s = 0; s < STRIPS; s++)
                    mma_halves(sums[s][o], a[s][1], b.z, b.w);
            }
        }
    }

    /* Runs the code for `bits`, which is BITS or more. */
    template <int BITS, class Codebook>
    __device__ void multiply(int bits, const Codebook &codebook) {
        if constexpr (BITS < EXL3_MAX_BITS)
            if (bits > BITS)
                return multiply<BITS + 1>(bits, codebook);
        int slot = 0, vacant = DEPTH - 1;
#pragma unroll 1
        for (int span = 0, left = part.inputs / BLOCK_INPUTS; left > 0;
             span++, left -= SPAN_BLOCKS) {
            rotate_inputs(span);
            fetch_inputs(span + 1);
#pragma unroll 1
            for (int block = 0; block < min(left, SPAN_BLOCKS); block++) {
                await_copies<DEPTH - 2>();
                __syncwarp();
                fetch_codes(BITS, vacant);
                if (RUNS == 1 || has_strips)
                    consume<BITS>(codebook, shared.codes[warp][slot],
                                  shared.inputs[span % 2][block / 2][0] + block % 2 * 8);
                vacant = slot;
                slot = slot + 1 == DEPTH ? 0 : slot + 1;
            }
            /* The next inputs were committed with the span's first block. */
            await_copies<SPAN_BLOCKS - 1>();
        }
        await_copies<0>();
    }

    /* Unlike fminf and fmaxf, the comparisons let a NaN through. */
    __device__ void write(size_t at, octet y, int half, uint4 gates) const {
        float limit = job.swiglu_limit;
        if (part.float_output) {
            float *to = static_cast<float *>(part.output) + at;
            if (part.whole_octets)
                return store_octet(to, y);
#pragma unroll
            for (int i = 0; i < 8; i++)
                to[i] = y[i];
            return;
        }
        if (half == HALF_UP) {
#pragma unroll
            for (int i = 0; i < 8; i++)
                y[i] = fabsf(y[i]) > limit ? copysignf(limit, y[i]) : y[i];
            y = y * unpack(gates);
        } else if (part.halves == 2) {
#pragma unroll
            for (int i = 0; i < 8; i++) {
                float gate = y[i] > limit ? limit : y[i];
                y[i] = gate * sigmoid(gate);
            }
        }
        store16(static_cast<bf16 *>(part.output) + at, pack(y));
    }

    __device__ void finish(const exl3_member &member, int half) {
        constexpr int TURN_OCTETS = Tiling::TURN_OCTETS, TURN_ROWS = 8 * TURN_OCTETS;
        int column = rotator % RUNS * EXL3_RUN + 8 * piece, output = outputs.first + column;
        bool real = column < outputs.count;
        octet scales = unpack_halves(real ? load16(suh + part.inputs + output) : uint4{});
#pragma unroll
        for (int i = 0; i < 8; i++)
            scales[i] *= member.global_scale / EXL3_RUN;
#pragma unroll
        for (int first = 0; first < Tiling::ROWS; first += TURN_ROWS) {
            if (first >= rows.count)
                break;
            __syncthreads();
#pragma unroll
            for (int i = 0; i < STRIPS * TURN_OCTETS * 4; i++) {
                int s = i / 4 / TURN_OCTETS, o = i / 4 % TURN_OCTETS;
                shared.sums[8 * o + 2 * lane_t() + i % 2]
                           [(warp * STRIPS + s) * EXL3_TILE + i / 2 % 2 * 8 + lane_g()] =
                    sums[s][first / 8 + o][i % 4];
            }
            __syncthreads();
            int count = min(rows.count - first, TURN_ROWS);
#pragma unroll 1
            for (int done = 0; done + 2 * warp / RUNS < count; done += ROTATORS / RUNS) {
                int row = done + rotator / RUNS;
                size_t at = size_t(rows.first + first + row) * part.output_stride + output;
                bool wanted = real && row < count;
                uint4 gates = {};
                if (wanted && half == HALF_UP)
                    gates = load16(static_cast<const bf16 *>(part.output) + at);
                octet y = load_octet(&shared.sums[row][column]);
                rotate(y);
                if (wanted)
                    write(at, y * scales, half, gates);
            }
        }
        __syncthreads();
    }
};

#endif
