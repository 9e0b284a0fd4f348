/* The warps that multiply what a thread block's ring brings, and store the results. */
#ifndef KERNELS_LINEAR_TILE_MULTIPLIER_CUH
#define KERNELS_LINEAR_TILE_MULTIPLIER_CUH

#include "kernels/linear/tiling.cuh"

template <class Packing, class Tiling>
class tile_multiplier {
    using ring_type = tile_ring<Packing, Tiling>;
    static constexpr int STRIPS = Tiling::WARP_STRIPS, OCTETS = Tiling::OCTETS;
    static constexpr int STEPS = ring_type::WHOLE_LAPS ? ring_type::STAGES : 1;
    static_assert(STRIPS == 1 || STRIPS == PANEL_STRIPS);

  public:
    __device__ explicit tile_multiplier(const linear_job &job) : job(job) {
    }

    __device__ void run() {
        await_job_inputs(job);
        each_tile<Tiling>(job, [&](const tile_place &tile, bool) {
            panel_place place = tile.panel_of(job, strip);
            int octets = ceil_div(tile.rows.count, 8 * Tiling::DOWN);
            int first = warp / Tiling::ACROSS * octets * 8;
            int count = place.real() ? min(tile.rows.count - first, 8 * octets) : 0;
            scales = reinterpret_cast<const float2 *>(place.part.scales)[tile.rows.expert];
            multiply<OCTETS>(place.part, first, count);
            write(place, (tile.first_strip + strip) % PANEL_STRIPS,
                  {tile.rows.expert, tile.rows.first + first, count});
        });
        if (job.beside && blockIdx.x == gridDim.x - 1)
            await_inputs();
    }

  private:
    const linear_job &job;
    ring_type &ring = shared_as<ring_type>();
    ring_cursor<ring_type::STAGES> cursor;
    const int warp = uniform_warp_index();
    const int strip = warp % Tiling::ACROSS * STRIPS;
    float sums[STRIPS][OCTETS][4];
    float2 scales;

    template <int HEIGHT>
    __device__ void consume(const uint8_t *weights, const uint4 *even, const uint4 *odd,
                            bool gated) {
        constexpr int BLOCK_PAIRS = Packing::INPUTS / PAIR_INPUTS;
#pragma unroll
        for (int pair = 0; pair < ring_type::PAIRS; pair++) {
            step_pair a[STRIPS];
#pragma unroll
            for (int s = 0; s < STRIPS; s++)
                a[s] = Packing::decode(weights + pair / BLOCK_PAIRS * ring_type::BLOCK_BYTES,
                                       STRIPS == 1 ? strip % PANEL_STRIPS : s, pair % BLOCK_PAIRS,
                                       gated);
#pragma unroll
            for (int o = 0; o < HEIGHT; o++) {
                uint4 b = (pair % 2 ? odd : even)[(pair * Tiling::ROWS + 8 * o) * 4];
#pragma unroll
                for (int s = 0; s < STRIPS; s++)
                    mma(sums[s][o], a[s].first, b.x, b.y);
#pragma unroll
                for (int s = 0; s < STRIPS; s++)
                    mma(sums[s][o], a[s].second, b.z, b.w);
            }
        }
    }

    /* Half a stage of a warp that has a single chain. */
    struct operands {
        step_pair a[ring_type::PAIRS / 2];
        uint4 b[ring_type::PAIRS / 2];
    };

    __device__ operands read_half(int half, bool gated) const {
        constexpr int BLOCK_PAIRS = Packing::INPUTS / PAIR_INPUTS;
        const auto &stage = ring.stages[cursor.slot];
        operands read;
#pragma unroll
        for (int i = 0; i < ring_type::PAIRS / 2; i++) {
            int pair = half * ring_type::PAIRS / 2 + i;
            read.a[i] = Packing::decode(stage.weights[0][pair / BLOCK_PAIRS], strip % PANEL_STRIPS,
                                        pair % BLOCK_PAIRS, gated);
            read.b[i] = stage.inputs[pair][0][lane_index() ^ pair % 2 * 4];
        }
        return read;
    }

    __device__ void add_half(const operands &half) {
#pragma unroll
        for (int i = 0; i < ring_type::PAIRS / 2; i++) {
            mma(sums[0][0], half.a[i].first, half.b[i].x, half.b[i].y);
            mma(sums[0][0], half.a[i].second, half.b[i].z, half.b[i].w);
        }
    }

    /* One chain is as fast as its MMAs follow each other, so their operands are read ahead. */
    __device__ void run_chain(const linear_part &part) {
        ring.filled[cursor.slot].await(cursor.parity);
        operands first = read_half(0, part.gated), second;
#pragma unroll 1
        for (int left = part.inputs / Tiling::DEPTH;;) {
            second = read_half(1, part.gated);
            add_half(first);
            ring.emptied[cursor.slot].warp_arrive();
            cursor.advance();
            if (--left == 0)
                break;
            ring.filled[cursor.slot].await(cursor.parity);
            first = read_half(0, part.gated);
            add_half(second);
        }
        add_half(second);
    }

    /* Runs the code of the least height that holds `count` rows. Rows past them hold anything. */
    template <int HEIGHT>
    __device__ void multiply(const linear_part &part, int first, int count) {
        if constexpr (HEIGHT > 0) {
            constexpr int LOWER = Tiling::template NEXT_LOWER<HEIGHT>;
            if (count <= 8 * LOWER)
                return multiply<LOWER>(part, first, count);
        }
#pragma unroll
        for (int i = 0; i < STRIPS * OCTETS * 4; i++)
            sums[i / 4 / OCTETS][i / 4 % OCTETS][i % 4] = 0;
        if constexpr (HEIGHT > 0 && Tiling::ROWS == 8 && STRIPS == 1)
            return run_chain(part);
        int even = 4 * first + lane_index(), odd = even ^ 4;
#pragma unroll 1
        for (int left = part.inputs / Tiling::DEPTH; left > 0; left -= STEPS) {
            if constexpr (ring_type::WHOLE_LAPS)
                cursor.slot = 0;
#pragma unroll
            for (int step = 0; step < STEPS; step++, cursor.advance()) {
                const auto &stage = ring.stages[cursor.slot];
                ring.filled[cursor.slot].await(cursor.parity);
                consume<HEIGHT>(stage.weights[strip / PANEL_STRIPS][0], stage.inputs[0][0] + even,
                                stage.inputs[0][0] + odd, part.gated);
                ring.emptied[cursor.slot].warp_arrive();
            }
        }
    }

    /* Unlike fminf and fmaxf, the comparisons let a NaN through. */
    __device__ float swiglu(float gate, float up) const {
        float limit = job.swiglu_limit;
        gate = gate > limit ? limit : gate;
        return gate * sigmoid(gate) * (fabsf(up) > limit ? copysignf(limit, up) : up);
    }

    /* Calls emit(a row's first output, the lane's 2 * STRIPS values) for each of the lane's rows.
     */
    template <class Output, class Emit>
    __device__ void each_row(const linear_part &part, const expert_tile &rows, int column,
                             Emit emit) {
        if (rows.count <= 0 || column >= part.outputs)
            return;

        size_t stride = part.output_stride;
        Output *to =
            static_cast<Output *>(part.output) + (rows.first + 2 * lane_t()) * stride + column;
#pragma unroll
        for (int i = 0; i < 2 * OCTETS; i++) {
            int r = i / 2 * 8 + i % 2;
            float values[2 * STRIPS];
#pragma unroll
            for (int j = 0; j < 2 * STRIPS; j++)
                values[j] = sums[j / 2][i / 2][j % 2 * 2 + i % 2] * (j % 2 ? scales.y : scales.x);
            if (r + 2 * lane_t() < rows.count)
                emit(to + r * stride, values);
        }
    }

    __device__ void write(const panel_place &place, int first_strip, const expert_tile &rows) {
        const linear_part &part = place.part;
        int column = (8 * place.panel + lane_g()) * PANEL_STRIPS + first_strip;
        if (part.float_output)
            each_row<float>(part, rows, 2 * column, [&](float *to, const auto &v) {
                if constexpr (STRIPS == PANEL_STRIPS)
                    if (part.whole_octets)
                        return store_octet(to, {v[0], v[1], v[2], v[3], v[4], v[5], v[6], v[7]});
#pragma unroll
                for (int j = 0; j < 2 * STRIPS; j++)
                    if (2 * column + j < part.outputs)
                        to[j] = v[j];
            });
        else if (part.gated)
            each_row<bf16>(part, rows, column, [&](bf16 *to, const auto &v) {
                if constexpr (STRIPS == 1)
                    *to = to_bf16(swiglu(v[0], v[1]));
                else
                    *reinterpret_cast<uint2 *>(to) = {
                        pack_pair(swiglu(v[0], v[1]), swiglu(v[2], v[3])),
                        pack_pair(swiglu(v[4], v[5]), swiglu(v[6], v[7]))};
            });
        else
            each_row<bf16>(part, rows, 2 * column, [&](bf16 *to, const auto &v) {
                if constexpr (STRIPS == 1)
                    *reinterpret_cast<uint32_t *>(to) = pack_pair(v[0], v[1]);
                else
                    store16(to, {pack_pair(v[0], v[1]), pack_pair(v[2], v[3]),
                                 pack_pair(v[4], v[5]), pack_pair(v[6], v[7])});
            });
    }
};

#endif
