/* The consumer warps multiply what the pipeline brings, and store the results. */
#ifndef KERNELS_GEMM_TILE_CONSUMER_CUH
#define KERNELS_GEMM_TILE_CONSUMER_CUH

#include "kernels/device/cuda/reduce.cuh"
#include "kernels/gemm/tile_sums.cuh"
#include "kernels/rowwise/pieces.cuh"

/* With many rows, a warp takes whole ones, and keeps several loads in flight. */
template <class Tiling>
__device__ inline void digest_many_rows(const packed_job &job, const tile_place &tile, int warp) {
    constexpr int LOADS = 8;
    const gathered &input = job.input_shards;
    int pieces = input.bounds[input.ranks] / 16;
    uint64_t sum = 0;
#pragma unroll 1
    for (int r = tile.first_strip / Tiling::STRIPS + warp * job.n_tiles; r < tile.rows.count;
         r += Tiling::CONSUMER_WARPS * job.n_tiles) {
        size_t row = tile.rows.first + r;
#pragma unroll 1
        for (int at = lane_index(); at < pieces; at += LOADS * WARP) {
            uint4 loaded[LOADS];
#pragma unroll
            for (int i = 0; i < LOADS; i++)
                loaded[i] =
                    load_fresh(gathered_at(&input, row, 16 * min(at + i * WARP, pieces - 1)));
#pragma unroll
            for (int i = 0; i < LOADS; i++) {
                uint64_t term =
                    piece_digest(job.digest_key, row * pieces + at + i * WARP, loaded[i]);
                sum += at + i * WARP < pieces ? term : 0;
            }
        }
    }
    sum = warp_reduce(sum);
    if (lane_index() == 0)
        add_to_digest(input.digest, sum);
}

/* The tiles that share some rows divide their digest, if the input has one. The producers are about
 * to read the same bytes, so those cross from memory once. */
template <class Tiling>
__device__ inline void digest_tile_rows(const packed_job &job, const tile_place &tile, int warp) {
    if constexpr (Tiling::BLOCK_M <= MAX_DECODE_ROWS)
        digest_together(job.input_shards, job.digest_key, {tile.rows.first, tile.rows.count},
                        tile.first_strip / Tiling::STRIPS * Tiling::CONSUMER_WARPS + warp,
                        job.n_tiles * Tiling::CONSUMER_WARPS);
    else if (job.input_shards.digest)
        digest_many_rows<Tiling>(job, tile, warp);
}

/* This is the part of a consumer warp that multiplies a tile's stages. */
template <class Packing, class Tiling>
class tile_multiplier : protected tile_sums<Tiling::WARP_STRIPS, Tiling::OCTETS> {
    using base = tile_sums<Tiling::WARP_STRIPS, Tiling::OCTETS>;
    using base::sums;
    using pipeline_type = tile_pipeline<Packing, Tiling>;
    using stage_type = pipeline_type::stage;
    static constexpr int STRIPS = Tiling::WARP_STRIPS;
    static constexpr int STEPS = pipeline_type::WHOLE_LAPS ? pipeline_type::STAGES : 1;

  protected:
    pipeline_type &pipeline = shared_as<pipeline_type>();
    pipeline_cursor<pipeline_type::STAGES> cursor;
    const int warp = uniform_warp_index();
    const int strip = warp % Tiling::WARPS_N * STRIPS;

    __device__ explicit tile_multiplier(const packed_job &job) : base(job) {
    }

    /* The warp takes HEIGHT octets of the tile's rows, from `first` on. */
    template <int HEIGHT>
    __device__ void multiply(const packed_problem &problem, int first) {
        base::clear();
        int place = pipeline_type::place_of(first + lane_g(), lane_t() * (Packing::K / PAIR_K));
#pragma unroll 1
        for (int left = problem.k / Tiling::BLOCK_K; left > 0; left -= STEPS) {
            if constexpr (pipeline_type::WHOLE_LAPS)
                cursor.slot = 0;
#pragma unroll
            for (int step = 0; step < STEPS; step++, cursor.advance()) {
                pipeline.filled[cursor.slot].await(cursor.parity);
                consume<HEIGHT>(pipeline.stages[cursor.slot], place, problem.gated);
                pipeline.emptied[cursor.slot].arrive();
            }
        }
    }

  private:
    __device__ step_pair decode(const stage_type &stage, int own_strip, int pair,
                                bool gated) const {
        constexpr int BLOCK_PAIRS = Packing::K / PAIR_K;
        return Packing::decode(stage.weights[strip / PANEL_STRIPS][pair / BLOCK_PAIRS],
                               own_strip + (STRIPS < PANEL_STRIPS ? strip % PANEL_STRIPS : 0),
                               pair % BLOCK_PAIRS, gated);
    }

    /* `place` is that of the lane's first piece. */
    __device__ static uint4 inputs(const stage_type &stage, int place, int pair, int octet) {
        const uint4 *first =
            stage.inputs[0][0] + (pair % 2 ? place ^ pipeline_type::PAIR_GAP : place);
        return first[(pair / 2 * Tiling::BLOCK_M + 8 * octet) * pipeline_type::LINE_PIECES];
    }

    template <int HEIGHT>
    __device__ void consume(const stage_type &stage, int place, bool gated) {
        /* Unrolled, the tallest loops would load the next pair so early that their sums spill. */
        constexpr bool ROLLED = !IS_PLAIN<Packing> && HEIGHT * STRIPS >= 32;
#pragma unroll(ROLLED ? 1 : pipeline_type::PAIRS)
        for (int pair = 0; pair < pipeline_type::PAIRS; pair++) {
            step_pair a[STRIPS];
#pragma unroll
            for (int s = 0; s < STRIPS; s++)
                a[s] = decode(stage, s, pair, gated);
#pragma unroll
            for (int o = 0; o < HEIGHT; o++) {
                uint4 b = inputs(stage, place, pair, o);
#pragma unroll
                for (int s = 0; s < STRIPS; s++)
                    mma(sums[s][o], a[s].first, b.x, b.y);
#pragma unroll
                for (int s = 0; s < STRIPS; s++)
                    mma(sums[s][o], a[s].second, b.z, b.w);
            }
        }
    }
};

template <class Packing, class Tiling>
class tile_consumer : tile_multiplier<Packing, Tiling> {
    using base = tile_multiplier<Packing, Tiling>;
    using base::job, base::scales, base::write, base::warp, base::strip;

  public:
    __device__ explicit tile_consumer(const packed_job &job) : base(job) {
    }

    __device__ void run() {
        await_job_inputs(job);
        each_tile<Tiling>(job, [&](const tile_place &tile, bool) {
            digest_tile_rows<Tiling>(job, tile, warp);
            /* The compiler then knows that the warp is whole, and its main loop does not yield. */
            __syncwarp();
            panel_place place = tile.panel_of(job, strip);
            int octets = ceil_div(tile.rows.count, 8 * Tiling::WARPS_M);
            int first = warp / Tiling::WARPS_N * octets * 8;
            int count = place.real() ? min(tile.rows.count - first, 8 * octets) : 0;
            scales = reinterpret_cast<const float2 *>(place.problem.scales)[tile.rows.expert];
            multiply_rows<Tiling::OCTETS>(place.problem, first, count);
            write(place, (tile.first_strip + strip) % PANEL_STRIPS,
                  {tile.rows.expert, tile.rows.first + first, count});
        });
        finish_job(job);
    }

  private:
    /* Runs the code of the least height that holds `count` rows. Rows past them hold anything. */
    template <int HEIGHT>
    __device__ void multiply_rows(const packed_problem &problem, int first, int count) {
        if constexpr (HEIGHT > 0) {
            constexpr int LOWER = Tiling::template NEXT_LOWER<HEIGHT>;
            if (count <= 8 * LOWER)
                return multiply_rows<LOWER>(problem, first, count);
        }
        base::template multiply<HEIGHT>(problem, first);
    }
};

#endif
