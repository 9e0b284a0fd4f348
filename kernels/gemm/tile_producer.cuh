/* The producer warps fill the pipeline. Weights come by bulk copies, and rows 16 bytes a thread. */
#ifndef KERNELS_GEMM_TILE_PRODUCER_CUH
#define KERNELS_GEMM_TILE_PRODUCER_CUH

#include "kernels/gemm/tiling.cuh"

constexpr int LAP_K = 128;

/* Some rows of an input, unless that is in shards. `origin` is in row 0. */
struct input_rows {
    const bf16 *origin;
    int stride;
    expert_tile rows;
};

/* A producer thread copies one piece from each of COPIES rows, which lie ROW_GAP apart in the tile.
 * The next two classes say where it finds them: in a whole input, or in shards. `column` counts
 * from the start of a lap of LAP_K columns. */
template <int COPIES, int ROW_GAP>
struct whole_rows {
    const bf16 *inputs[COPIES];

    __device__ whole_rows(const packed_job &job, const input_rows &from, int row,
                          int first_column) {
        uint32_t sources[COPIES];
#pragma unroll
        for (int i = 0; i < COPIES; i++) {
            int source = from.rows.first + min(row + i * ROW_GAP, from.rows.count - 1);
            sources[i] = job.row_map ? job.row_map[source] : source;
        }
#pragma unroll
        for (int i = 0; i < COPIES; i++) {
            size_t source = job.row_map ? sources[i] / job.picks_per_input : sources[i];
            inputs[i] = kept(from.origin + first_column + source * from.stride);
        }
    }

    __device__ void seek(const packed_job &, int) {
    }

    __device__ const bf16 *at(int copy, int column) const {
        return inputs[copy] + column;
    }

    __device__ void next_lap() {
#pragma unroll
        for (int i = 0; i < COPIES; i++)
            inputs[i] += LAP_K;
    }
};

template <int COPIES, int ROW_GAP>
struct sharded_rows {
    const bf16 *input;
    int row, lap_column, gap_bytes, shard_end = 0;

    __device__ sharded_rows(const packed_job &, const input_rows &from, int row, int first_column)
        : row(from.rows.first + row), lap_column(first_column) {
    }

    __device__ void seek(const packed_job &job, int column) {
        if (lap_column + column < shard_end)
            return;
        shard_column found(job.input_shards, lap_column + column);
        input = found.in_row(row) - column;
        gap_bytes = found.stride * (ROW_GAP * sizeof(bf16));
        shard_end = found.end;
    }

    __device__ const bf16 *at(int copy, int column) const {
        return reinterpret_cast<const bf16 *>(reinterpret_cast<const char *>(input) +
                                              int64_t(gap_bytes) * copy) +
               column;
    }

    __device__ void next_lap() {
        input += LAP_K;
        lap_column += LAP_K;
    }
};

/* This is the part of a producer that fetches the weights. */
template <class Packing, class Tiling, class pipeline_type>
class panel_producer {
  protected:
    static constexpr int THREADS = WARP * Tiling::PRODUCER_WARPS,
                         ARRIVALS = THREADS + Tiling::PANELS;

    const packed_job &job;
    pipeline_type &pipeline = shared_as<pipeline_type>();
    pipeline_cursor<pipeline_type::STAGES> cursor;
    const int thread = threadIdx.x - WARP * Tiling::CONSUMER_WARPS;

    __device__ explicit panel_producer(const packed_job &job) : job(job) {
    }

    /* The first stages' weights do not wait for the rows to be found, nor, once the tile is
     * known, for the kernel before. Returns how many of the tile's `steps` have thus been begun. */
    __device__ int begin_tile(const tile_place &tile, int steps, bool early) {
        int ahead = early ? min(steps, pipeline_type::STAGES) : 0;
        find_weights(tile);
        for (int slot = 0; slot < ahead; slot++)
            fetch_weights(slot);
        if (early && !job.late_tiles)
            await_job_inputs(job);
        return ahead;
    }

    /* Waits until the cursor's stage is free, and fetches its weights. */
    __device__ void begin_stage() {
        pipeline.emptied[cursor.slot].await(cursor.parity ^ 1);
        /* The consumers' last loads from the stage may still be queued. */
        fence_before_bulk();
        fetch_weights(cursor.slot);
    }

  private:
    /* This thread fetches this panel, if the tile has so many. */
    const int panel = thread % WARP * Tiling::PRODUCER_WARPS + thread / WARP;
    const uint64_t policy = l2_policy(job.reads_once);
    const uint8_t *weights;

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
};

template <class Packing, class Tiling>
class tile_producer : panel_producer<Packing, Tiling, tile_pipeline<Packing, Tiling>> {
    using pipeline_type = tile_pipeline<Packing, Tiling>;
    using base = panel_producer<Packing, Tiling, pipeline_type>;
    using base::job, base::pipeline, base::cursor, base::thread, base::THREADS;
    static constexpr int ROW_PIECES = Tiling::BLOCK_K / 8;
    static constexpr int ROWS_AT_ONCE = THREADS / ROW_PIECES;
    static constexpr int COPIES = (Tiling::BLOCK_M + ROWS_AT_ONCE - 1) / ROWS_AT_ONCE;
    static_assert(ROWS_AT_ONCE % 2 == 0);

  public:
    using base::ARRIVALS;

    __device__ explicit tile_producer(const packed_job &job) : base(job) {
    }

    __device__ void run() {
        if (job.late_tiles)
            await_job_inputs(job);
        if (job.input_shards.ranks)
            load_tiles<sharded_rows<COPIES, ROWS_AT_ONCE>>();
        else
            load_tiles<whole_rows<COPIES, ROWS_AT_ONCE>>();
        commit_copies();
        await_copies<0>();
    }

  private:
    template <class Rows>
    __device__ void load(const tile_place &tile, bool early) {
        panel_place first = tile.panel_of(job, 0);
        int steps = first.problem.k / Tiling::BLOCK_K, ahead = base::begin_tile(tile, steps, early);
        int piece = thread % ROW_PIECES, row = thread / ROW_PIECES;
        Rows inputs(job, {first.inputs(), first.problem.input_stride, tile.rows}, row, 8 * piece);
        int place = kept(pipeline_type::place_of(row, piece));
        int rows_left = kept(tile.rows.count - row);
#pragma unroll 1
        for (int step = 0; step < steps;) {
            if constexpr (pipeline_type::WHOLE_LAPS)
                cursor.slot = 0;
#pragma unroll
            for (int column = 0; column < LAP_K;
                 column += Tiling::BLOCK_K, step++, cursor.advance()) {
                inputs.seek(job, column);
                if (step >= ahead)
                    base::begin_stage();
                uint4 *to = pipeline.stages[cursor.slot].inputs[0][0] + place;
#pragma unroll
                for (int i = 0; i < COPIES; i++)
                    copy_async_if(i * ROWS_AT_ONCE < rows_left,
                                  to + i * ROWS_AT_ONCE * pipeline_type::LINE_PIECES,
                                  inputs.at(i, column));
                pipeline.filled[cursor.slot].arrive_after_copies();
            }
            inputs.next_lap();
        }
    }

    template <class Rows>
    __device__ void load_tiles() {
        each_tile<Tiling>(job,
                          [&](const tile_place &tile, bool first) { load<Rows>(tile, first); });
    }
};

#endif
