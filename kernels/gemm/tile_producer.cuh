/* The warps that fill a thread block's ring: weights by bulk copies, and rows 16 bytes a thread. */
#ifndef KERNELS_GEMM_TILE_PRODUCER_CUH
#define KERNELS_GEMM_TILE_PRODUCER_CUH

#include "kernels/gemm/tiling.cuh"

template <class Packing, class Tiling>
class tile_producer {
    using ring_type = tile_pipeline<Packing, Tiling>;
    static constexpr int THREADS = WARP * Tiling::PRODUCER_WARPS, ROW_PIECES = Tiling::DEPTH / 8;
    static constexpr int ROWS_AT_ONCE = THREADS / ROW_PIECES;
    static constexpr int COPIES = (Tiling::ROWS + ROWS_AT_ONCE - 1) / ROWS_AT_ONCE;
    static_assert(ROWS_AT_ONCE % 2 == 0);

  public:
    static constexpr int ARRIVALS = THREADS + Tiling::PANELS;

    __device__ explicit tile_producer(const gemm_job &job) : job(job) {
    }

    __device__ void run() {
        if (job.late_tiles)
            await_job_inputs(job);
        each_tile<Tiling>(job, [&](const tile_place &tile, bool first) { load(tile, first); });
        commit_copies();
        await_copies<0>();
    }

  private:
    const gemm_job &job;
    ring_type &ring = shared_as<ring_type>();
    pipeline_cursor<ring_type::STAGES> cursor;
    const int thread = threadIdx.x - WARP * Tiling::CONSUMER_WARPS;
    /* The panel that this thread fetches, if it is one of the tile's. */
    const int panel = thread % WARP * Tiling::PRODUCER_WARPS + thread / WARP;
    const uint64_t policy = l2_policy(job.reads_once);
    const uint8_t *weights;
    const bf16 *inputs[COPIES];

    __device__ void find_weights(const tile_place &tile) {
        panel_place place = tile.panel_of(job, panel * PANEL_STRIPS);
        weights = place.real() ? place.weights<Packing>(tile.rows.expert) : nullptr;
    }

    __device__ void fetch_weights(int slot) {
        auto &to = ring.stages[slot].weights;
        if (panel >= Tiling::PANELS)
            return;
        if (!weights)
            return ring.filled[slot].arrive();
        ring.filled[slot].arrive_with_copy(to[panel], weights, sizeof to[panel], policy);
        weights += ring_type::BLOCKS * Packing::BYTES;
    }

    __device__ void find_inputs(const tile_place &tile, const panel_place &first) {
        const bf16 *origin = first.inputs() + thread % ROW_PIECES * 8;
#pragma unroll
        for (int i = 0; i < COPIES; i++) {
            int source =
                tile.rows.first + min(thread / ROW_PIECES + i * ROWS_AT_ONCE, tile.rows.count - 1);
            if (job.row_map)
                source = job.row_map[source] / job.picks_per_input;
            inputs[i] = kept(origin + size_t(source) * first.part.input_stride);
        }
    }

    /* The first stages' weights do not wait for the rows to be found, nor, once the tile is
     * known, for the kernel before. */
    __device__ void load(const tile_place &tile, bool early) {
        constexpr int BLOCK_PAIRS = Packing::INPUTS / PAIR_INPUTS;
        panel_place first = tile.panel_of(job, 0);
        int steps = first.part.inputs / Tiling::DEPTH,
            ahead = early ? min(steps, ring_type::STAGES) : 0;
        find_weights(tile);
        for (int slot = 0; slot < ahead; slot++)
            fetch_weights(slot);
        if (early && !job.late_tiles)
            await_job_inputs(job);
        find_inputs(tile, first);
        int piece = thread % ROW_PIECES, row = thread / ROW_PIECES;
        int pair = piece / (4 * BLOCK_PAIRS) * BLOCK_PAIRS + piece % BLOCK_PAIRS;
        int place = kept((pair * Tiling::ROWS + (row ^ pair % 2)) * 4 + piece / BLOCK_PAIRS % 4);
        int rows_left = kept(tile.rows.count - row);
#pragma unroll 1
        for (int step = 0; step < steps;) {
            if constexpr (ring_type::WHOLE_LAPS)
                cursor.slot = 0;
#pragma unroll
            for (int column = 0; column < 128; column += Tiling::DEPTH, step++, cursor.advance()) {
                if (step >= ahead) {
                    ring.emptied[cursor.slot].await(cursor.parity ^ 1);
                    fetch_weights(cursor.slot);
                }
                uint4 *to = ring.stages[cursor.slot].inputs[0][0] + place;
#pragma unroll
                for (int i = 0; i < COPIES; i++)
                    copy_async_if(i * ROWS_AT_ONCE < rows_left, to + i * ROWS_AT_ONCE * 4,
                                  inputs[i] + column);
                ring.filled[cursor.slot].arrive_after_copies();
            }
#pragma unroll
            for (int i = 0; i < COPIES; i++)
                inputs[i] += 128;
        }
    }
};

#endif
