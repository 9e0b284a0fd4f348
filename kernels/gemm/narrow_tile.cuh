/* The tiled GEMM kernel for up to eight rows, as a decode step's experts have. It lasts a few
 * microseconds, so it finds all that it can before it waits for the kernel before.
 *
 * Tiling: a thread block computes one tile of one panel. Four warps multiply a strip each. They
 * empty a stage faster than one warp could fill it, so one fetches the weights and another the
 * rows.
 *
 * Order of sums: that of tile_kernel.cuh. */
#ifndef KERNELS_GEMM_NARROW_TILE_CUH
#define KERNELS_GEMM_NARROW_TILE_CUH

#include "kernels/gemm/tile_consumer.cuh"
#include "kernels/gemm/tile_producer.cuh"

template <class Packing, class Tiling>
class narrow_tile : tile_multiplier<Packing, Tiling> {
    using base = tile_multiplier<Packing, Tiling>;
    using pipeline_type = tile_pipeline<Packing, Tiling>;
    using base::job, base::pipeline, base::cursor, base::warp, base::scales;
    static constexpr int ROW_PIECES = Tiling::BLOCK_K / 8, ROWS_AT_ONCE = WARP / ROW_PIECES,
                         COPIES = Tiling::BLOCK_M / ROWS_AT_ONCE;
    static_assert(Tiling::PANELS == 1 && Tiling::OCTETS == 1 && Tiling::PRODUCER_WARPS == 2 &&
                  Tiling::BLOCK_K == LAP_K);

  public:
    __device__ explicit narrow_tile(const packed_job &job) : base(job) {
    }

    __device__ void run() {
        open_pipeline<Tiling>(pipeline, WARP + 1);
        if (warp < Tiling::CONSUMER_WARPS)
            multiply_strip();
        else if (warp == Tiling::CONSUMER_WARPS)
            fetch_weights();
        else if (job.input_shards.ranks)
            fetch_rows<sharded_rows<COPIES, ROWS_AT_ONCE>>();
        else
            fetch_rows<whole_rows<COPIES, ROWS_AT_ONCE>>();
    }

  private:
    tile_place tile = tile_place(job, Tiling::STRIPS, blockIdx.x);
    const panel_place place = tile.panel_of(job, 0);
    const int steps = kept(place.problem.k / Tiling::BLOCK_K);

    /* Says whether the thread block has any work. */
    __device__ bool find_rows() {
        if (job.late_tiles)
            await_job_inputs(job);
        tile.find_expert(job);
        return tile.rows.count > 0;
    }

    __device__ void await_rows() const {
        if (!job.late_tiles)
            await_job_inputs(job);
    }

    /* Once it has asked for the last, this warp digests its share of the rows. */
    __device__ void fetch_weights() {
        constexpr uint32_t STAGE_BYTES = sizeof pipeline.stages[0].weights;
        const uint8_t *weights = kept(place.template weights<Packing>(0));
        uint32_t expert_stages = kept(place.problem.panels * steps);
        uint64_t policy = l2_policy(job.reads_once);
        if (!find_rows())
            return;
        weights += uint64_t(tile.rows.expert * expert_stages) * STAGE_BYTES;
        if (lane_index() == 0) {
#pragma unroll 1
            for (int step = 0; step < steps; step++, cursor.advance(), weights += STAGE_BYTES) {
                if (step >= pipeline.STAGES) {
                    pipeline.emptied[cursor.slot].await(cursor.parity ^ 1);
                    /* The consumers' last loads from the stage may still be queued. */
                    fence_before_bulk();
                }
                pipeline.filled[cursor.slot].arrive_with_copy(pipeline.stages[cursor.slot].weights,
                                                              weights, STAGE_BYTES, policy);
            }
        }
        __syncwarp();
        await_rows();
        digest_together(job.input_shards, job.digest_key, {tile.rows.first, tile.rows.count},
                        place.panel, place.problem.panels);
    }

    template <class Rows>
    __device__ void fetch_rows() {
        int piece = lane_index() % ROW_PIECES, row = lane_index() / ROW_PIECES;
        int first_place = kept(pipeline_type::place_of(row, piece));
        const bf16 *origin = kept(place.inputs());
        if (!find_rows())
            return;
        await_rows();
        Rows inputs(job, {origin, place.problem.input_stride, tile.rows}, row, 8 * piece);
#pragma unroll 1
        for (int step = 0; step < steps; step++, cursor.advance(), inputs.next_lap()) {
            inputs.seek(job, 0);
            pipeline.emptied[cursor.slot].await(cursor.parity ^ 1);
            uint4 *to = pipeline.stages[cursor.slot].inputs[0][0] + first_place;
#pragma unroll
            for (int i = 0; i < COPIES; i++)
                copy_async_if(row + i * ROWS_AT_ONCE < tile.rows.count,
                              to + i * ROWS_AT_ONCE * pipeline_type::LINE_PIECES, inputs.at(i, 0));
            pipeline.filled[cursor.slot].arrive_after_copies();
        }
        commit_copies();
        await_copies<0>();
    }

    __device__ void multiply_strip() {
        bool has_work = find_rows();
        if (has_work)
            scales = reinterpret_cast<const float2 *>(place.problem.scales)[tile.rows.expert];
        await_rows();
        if (has_work) {
            base::template multiply<1>(place.problem, 0);
            base::write(place, warp, tile.rows);
        }
        finish_job(job);
    }
};

template <class Packing, class Tiling>
__global__
__launch_bounds__(Tiling::THREADS,
                  Tiling::RESIDENT) void gemm_narrow(const __grid_constant__ packed_job job) {
    narrow_tile<Packing, Tiling>(job).run();
}

#endif
