/* The producer warps fill the pipeline. Weights come by bulk copies, and rows 16 bytes a thread. */
#ifndef KERNELS_GEMM_TILE_PRODUCER_CUH
#define KERNELS_GEMM_TILE_PRODUCER_CUH

#include "kernels/gemm/tiling.cuh"

template <class Packing, class Tiling>
class tile_producer {
    using pipeline_type = tile_pipeline<Packing, Tiling>;
    static constexpr int THREADS = WARP * Tiling::PRODUCER_WARPS, ROW_PIECES = Tiling::BLOCK_K / 8;
    static constexpr int ROWS_AT_ONCE = THREADS / ROW_PIECES;
    static constexpr int COPIES = (Tiling::BLOCK_M + ROWS_AT_ONCE - 1) / ROWS_AT_ONCE;
    static_assert(ROWS_AT_ONCE % 2 == 0);

  public:
    static constexpr int ARRIVALS = THREADS + Tiling::PANELS;

    __device__ explicit tile_producer(const packed_job &job) : job(job) {
    }

    __device__ void run() {
        if (job.late_tiles)
            await_job_inputs(job);
        each_tile<Tiling>(job, [&](const tile_place &tile, bool first) { load(tile, first); });
        commit_copies();
        await_copies<0>();
    }

  private:
    const packed_job &job;
    pipeline_type &pipeline = shared_as<pipeline_type>();
    pipeline_cursor<pipeline_type::STAGES> cursor;
    const int thread = threadIdx.x - WARP * Tiling::CONSUMER_WARPS;
    /* This thread fetches this panel, if the tile has so many. */
    const int panel = thread % WARP * Tiling::PRODUCER_WARPS + thread / WARP;
    const uint64_t policy = l2_policy(job.reads_once);
    const uint8_t *weights;
    const bf16 *inputs[COPIES];

    __device__ void find_weights(const tile_place &tile) {
        panel_place place = tile.panel_of(job, panel * PANEL_STRIPS);
        weights = place.real() ? place.weights<Packing>(tile.rows.expert) : nullptr;
    }

    __device__ void fetch_weights(int slot) {
        auto &to = pipeline.stages[slot].weights;
        if (panel >= Tiling::PANELS)
            return;
        if (!weights)
            return pipeline.filled[slot].arrive();
        pipeline.filled[slot].arrive_with_copy(to[panel], weights, sizeof to[panel], policy);
        weights += pipeline_type::BLOCKS * Packing::BYTES;
    }

    __device__ void find_inputs(const tile_place &tile, const panel_place &first) {
        const bf16 *origin = first.inputs() + thread % ROW_PIECES * 8;
#pragma unroll
        for (int i = 0; i < COPIES; i++) {
            int source =
                tile.rows.first + min(thread / ROW_PIECES + i * ROWS_AT_ONCE, tile.rows.count - 1);
            if (job.row_map)
                source = job.row_map[source] / job.picks_per_input;
            inputs[i] = kept(origin + size_t(source) * first.problem.input_stride);
        }
    }

    /* The first stages' weights do not wait for the rows to be found, nor, once the tile is
     * known, for the kernel before. */
    __device__ void load(const tile_place &tile, bool early) {
        constexpr int BLOCK_PAIRS = Packing::K / PAIR_K;
        panel_place first = tile.panel_of(job, 0);
        int steps = first.problem.k / Tiling::BLOCK_K,
            ahead = early ? min(steps, pipeline_type::STAGES) : 0;
        find_weights(tile);
        for (int slot = 0; slot < ahead; slot++)
            fetch_weights(slot);
        if (early && !job.late_tiles)
            await_job_inputs(job);
        find_inputs(tile, first);
        int piece = thread % ROW_PIECES, row = thread / ROW_PIECES;
        int pair = piece / (4 * BLOCK_PAIRS) * BLOCK_PAIRS + piece % BLOCK_PAIRS;
        int place = kept((pair * Tiling::BLOCK_M + (row ^ pair % 2)) * 4 + piece / BLOCK_PAIRS % 4);
        int rows_left = kept(tile.rows.count - row);
#pragma unroll 1
        for (int step = 0; step < steps;) {
            if constexpr (pipeline_type::WHOLE_LAPS)
                cursor.slot = 0;
#pragma unroll
            for (int column = 0; column < 128;
                 column += Tiling::BLOCK_K, step++, cursor.advance()) {
                if (step >= ahead) {
                    pipeline.emptied[cursor.slot].await(cursor.parity ^ 1);
                    fetch_weights(cursor.slot);
                }
                uint4 *to = pipeline.stages[cursor.slot].inputs[0][0] + place;
#pragma unroll
                for (int i = 0; i < COPIES; i++)
                    copy_async_if(i * ROWS_AT_ONCE < rows_left, to + i * ROWS_AT_ONCE * 4,
                                  inputs[i] + column);
                pipeline.filled[cursor.slot].arrive_after_copies();
            }
#pragma unroll
            for (int i = 0; i < COPIES; i++)
                inputs[i] += 128;
        }
    }
};

#endif
