/* Dense products with so few outputs and rows that their time is that of one chain of MMAs. Several
 * warps take turns at a strip's chain, a leg of PAIRS pairs of steps each, and hand its sums on.
 * Between its turns a warp reads and decodes its next leg, straight into registers. */
#ifndef KERNELS_GEMM_SERIAL_SPLIT_K_CUH
#define KERNELS_GEMM_SERIAL_SPLIT_K_CUH

#include <cuda/annotated_ptr>

#include "kernels/gemm/tile_sums.cuh"

constexpr int RELAY_WARPS = 8, RELAY_ROWS = 8, SHORT_LEG = 4, LONG_LEG = 16;

/* Of a thread block. Coded strips share their sectors in pairs. */
template <class Packing>
constexpr int RELAY_STRIPS = Packing::BYTES == packed_bf16::BYTES ? 1 : 2;

template <class Packing, int PAIRS>
class relay : tile_sums<1, 1> {
    static constexpr int BLOCK_PAIRS = Packing::INPUTS / PAIR_INPUTS, BLOCKS = PAIRS / BLOCK_PAIRS;
    static constexpr int STRIPS = RELAY_STRIPS<Packing>, LEG_INPUTS = PAIRS * PAIR_INPUTS;

  public:
    struct storage {
        float4 batons[STRIPS][WARP];
        mbarrier turns[RELAY_WARPS];
    };

    __device__ explicit relay(const gemm_job &job, storage &shared)
        : tile_sums(job), shared(shared) {
    }

    __device__ void run() {
        if (threadIdx.x < RELAY_WARPS)
            shared.turns[threadIdx.x].init(WARP);
        __syncthreads();
        if (place.real() && runner < legs)
            run_legs();
        else
            await_job_inputs(job);
        finish_job(job);
    }

  private:
    storage &shared;
    const int warp = uniform_warp_index(), runner = warp / STRIPS,
              runners = blockDim.x / WARP / STRIPS;
    const int strip = (blockIdx.x * STRIPS + warp % STRIPS) % PANEL_STRIPS;
    const panel_place place = panel_at(job, blockIdx.x *STRIPS / PANEL_STRIPS);
    const int legs = unsigned(place.part.inputs) / LEG_INPUTS;
    step_pair weights[PAIRS];
    uint4 inputs[PAIRS];

    __device__ void read_weights(int leg) {
        const uint8_t *blocks = cuda::associate_access_property(
            place.weights<Packing>(0) + size_t(leg) * BLOCKS * Packing::BYTES,
            cuda::access_property::streaming{});
#pragma unroll
        for (int pair = 0; pair < PAIRS; pair++)
            weights[pair] = Packing::decode(blocks + pair / BLOCK_PAIRS * Packing::BYTES, strip,
                                            pair % BLOCK_PAIRS, place.part.gated);
    }

    __device__ void read_inputs(const bf16 *row, int leg) {
#pragma unroll
        for (int pair = 0; pair < PAIRS; pair++)
            inputs[pair] =
                load_fresh(row + leg * LEG_INPUTS + pair / BLOCK_PAIRS * Packing::INPUTS +
                           pair % BLOCK_PAIRS * 8);
    }

    __device__ void take_turn(int leg, int parity) {
        float4 &baton = shared.batons[warp % STRIPS][lane_index()], so_far = {};
        if (leg > 0) {
            shared.turns[warp].await(parity);
            so_far = baton;
        }
        float(&chain)[4] = sums[0][0];
#pragma unroll
        for (int i = 0; i < 4; i++)
            chain[i] = (&so_far.x)[i];
#pragma unroll
        for (int pair = 0; pair < PAIRS; pair++) {
            mma(chain, weights[pair].first, inputs[pair].x, inputs[pair].y);
            mma(chain, weights[pair].second, inputs[pair].z, inputs[pair].w);
        }
        baton = {chain[0], chain[1], chain[2], chain[3]};
        shared.turns[runner + 1 < runners ? warp + STRIPS : warp % STRIPS].arrive();
    }

    /* The first legs are read while the kernel before is still running. */
    __device__ void run_legs() {
        int leg = runner, first_row = blockIdx.y * RELAY_ROWS;
        read_weights(leg);
        scales = *reinterpret_cast<const float2 *>(place.part.scales);
        const bf16 *row = kept(place.inputs() + lane_t() * (Packing::INPUTS / 4));
        int source = min(first_row + lane_g(), job.rows - 1);
        await_job_inputs(job);
        if (job.row_map)
            source = job.row_map[source] / job.picks_per_input;
        row += size_t(source) * place.part.input_stride;
        read_inputs(row, leg);
#pragma unroll 1
        for (int parity = runner == 0;; parity ^= 1) {
            take_turn(leg, parity);
            if (leg + runners >= legs)
                break;
            leg += runners;
            read_inputs(row, leg);
            read_weights(leg);
        }
        if (leg == legs - 1)
            write(place, strip, {0, first_row, min(job.rows - first_row, RELAY_ROWS)});
    }
};

template <class Packing, int PAIRS>
__global__ __launch_bounds__(RELAY_WARPS *WARP, PAIRS == LONG_LEG ? 1 : 3) void gemm_serial_split_k(
    const __grid_constant__ gemm_job job) {
    __shared__ typename relay<Packing, PAIRS>::storage shared;
    relay<Packing, PAIRS>(job, shared).run();
}

#endif
