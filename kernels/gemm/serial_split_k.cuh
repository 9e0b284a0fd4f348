/* Serial split-K serves dense GEMMs whose M and N are so small that their time is that of one
 * chain of MMAs.
 *
 * Tiling: a thread block takes 8 rows by one strip of 16 outputs. K is cut into splits
 * of PAIRS pairs of steps, and the warps take the splits in turn.
 * Between its turns a warp reads and decodes its next split, straight into registers. With SHARDED,
 * it reads the input where a gather left it.
 *
 * Order of sums: each warp goes on from the sums that the one before handed it, so nothing is
 * reduced afterwards and every output is the one chain of packed.cuh. */
#ifndef KERNELS_GEMM_SERIAL_SPLIT_K_CUH
#define KERNELS_GEMM_SERIAL_SPLIT_K_CUH

#include <cuda/annotated_ptr>

#include "kernels/gemm/tile_sums.cuh"
#include "kernels/rowwise/pieces.cuh"

constexpr int SPLIT_K_WARPS = 8, SPLIT_K_ROWS = 8, SHORT_SPLIT = 4, LONG_SPLIT = 16;

/* With short splits, the launch bounds fit this many blocks of all their warps on a multiprocessor.
 */
constexpr int SPLIT_K_RESIDENT = 3;

struct split_k_storage {
    float4 partial_sums[WARP];
    mbarrier turns[SPLIT_K_WARPS];
};

template <class Packing, int PAIRS, bool SHARDED>
class serial_split_k : tile_sums<1, 1> {
    static constexpr int BLOCK_PAIRS = Packing::K / PAIR_K, BLOCKS = PAIRS / BLOCK_PAIRS;
    static constexpr int SPLIT_K = PAIRS * PAIR_K;

  public:
    __device__ explicit serial_split_k(const packed_job &job, split_k_storage &shared)
        : tile_sums(job), shared(shared) {
    }

    __device__ void run() {
        if (threadIdx.x < SPLIT_K_WARPS)
            shared.turns[threadIdx.x].init(WARP);
        __syncthreads();
        if (place.real() && warp < splits)
            run_splits();
        else
            await_job_inputs(job);
        /* This warp is the first to have had its last turn, so the others hide the digest. */
        if (SHARDED && warp == splits % warps)
            digest_together(job.input_shards, job.digest_key, rows(), blockIdx.x, gridDim.x);
        finish_job(job);
    }

  private:
    split_k_storage &shared;
    const int warp = uniform_warp_index(), warps = blockDim.x / WARP;
    const int strip = blockIdx.x % PANEL_STRIPS;
    const panel_place place = panel_at(job, blockIdx.x / PANEL_STRIPS);
    const int splits = unsigned(place.problem.k) / SPLIT_K;
    step_pair weights[PAIRS];
    uint4 inputs[PAIRS];

    __device__ void read_weights(int split) {
        const uint8_t *blocks = cuda::associate_access_property(
            place.weights<Packing>(0) + size_t(split) * BLOCKS * Packing::BYTES,
            cuda::access_property::streaming{});
#pragma unroll
        for (int pair = 0; pair < PAIRS; pair++)
            weights[pair] = Packing::decode(blocks + pair / BLOCK_PAIRS * Packing::BYTES, strip,
                                            pair % BLOCK_PAIRS, place.problem.gated);
    }

    __device__ slice rows() const {
        int first = blockIdx.y * SPLIT_K_ROWS;
        return {first, min(job.m - first, SPLIT_K_ROWS)};
    }

    /* Returns how far a pair's inputs lie from the lane's first in a split. */
    __device__ static constexpr int column_of(int pair) {
        return pair / BLOCK_PAIRS * Packing::K + pair % BLOCK_PAIRS * 8;
    }

    __device__ void read_inputs(const bf16 *first) {
#pragma unroll
        for (int pair = 0; pair < PAIRS; pair++)
            inputs[pair] = load_fresh(first + column_of(pair));
    }

    /* Most splits lie in one shard. */
    __device__ void read_shards(int row, int split) {
        int first = split * SPLIT_K, own = lane_t() * (Packing::K / 4);
        shard_column found(job.input_shards, first);
        if (first + SPLIT_K <= found.end)
            return read_inputs(found.in_row(row) + own);
#pragma unroll
        for (int pair = 0; pair < PAIRS; pair++)
            inputs[pair] = load_fresh(gathered_at(&job.input_shards, row,
                                                  (first + own + column_of(pair)) * sizeof(bf16)));
    }

    __device__ void take_turn(int split, int parity) {
        float4 &partial = shared.partial_sums[lane_index()], so_far = {};
        if (split > 0) {
            shared.turns[warp].await(parity);
            so_far = partial;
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
        partial = {chain[0], chain[1], chain[2], chain[3]};
        shared.turns[warp + 1 < warps ? warp + 1 : 0].arrive();
    }

    /* The first splits' weights are read while the kernel before is still running. */
    __device__ void run_splits() {
        int split = warp;
        read_weights(split);
        scales = *reinterpret_cast<const float2 *>(place.problem.scales);
        const bf16 *row = kept(place.inputs() + lane_t() * (Packing::K / 4));
        int source = min(rows().first + lane_g(), job.m - 1);
        await_job_inputs(job);
        if (!SHARDED && job.row_map)
            source = job.row_map[source] / job.picks_per_input;
        row += size_t(source) * place.problem.input_stride;
        auto read = [&] {
            SHARDED ? read_shards(source, split) : read_inputs(row + split * SPLIT_K);
        };
        read();
#pragma unroll 1
        for (int parity = warp == 0;; parity ^= 1) {
            take_turn(split, parity);
            if (split + warps >= splits)
                break;
            split += warps;
            read();
            read_weights(split);
        }
        if (split == splits - 1)
            write(place, strip, {0, rows().first, rows().count});
    }
};

template <class Packing, int PAIRS, bool SHARDED>
__global__ __launch_bounds__(
    SPLIT_K_WARPS *WARP,
    PAIRS == LONG_SPLIT
        ? 1
        : SPLIT_K_RESIDENT) void gemm_serial_split_k(const __grid_constant__ packed_job job) {
    __shared__ split_k_storage shared;
    /* A second launch for the job's bf16 problems would take as long again. */
    if constexpr (!IS_PLAIN<Packing> && !SHARDED)
        if (panel_at(job, blockIdx.x / PANEL_STRIPS).problem.is_plain)
            return serial_split_k<packed_bf16, PAIRS, false>(job, shared).run();
    serial_split_k<Packing, PAIRS, SHARDED>(job, shared).run();
}

#endif
