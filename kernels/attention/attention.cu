/* This is the attention kernel for prefill and for many decode rows.
 *
 * Tiling: a thread block takes one row and up to 32 heads through the seen tokens, in tiles of
 * 16. Three sets of four warps work on successive tiles at once:
 *
 *     scorers   each multiply a quarter of the latent's width by the queries
 *     sharers   join the quarters, take eight heads' softmax shares, and fetch latents
 *     mixers    each add a quarter of the latent's width, times the shares, to the results
 *
 * With an fp8 cache, a fourth set does the fetching:
 *
 *     decoders  each fetch a pool's codes, and write their values where the others expect them
 *
 * Order of sums: see shares.cuh. */
#include "kernels/attention/shares.cuh"

namespace {

/* Each decoder has this many pools on their way to it. */
constexpr int CODED_STAGES = 2;

template <latent_format FORMAT>
struct coded_storage {};

template <>
struct coded_storage<LATENTS_FP8> {
    alignas(16) fp8_latent coded[QUARTERS][CODED_STAGES][POOL_TOKENS];
};

template <int OCTETS, latent_format FORMAT> /* The octets are of heads. */
class row_attention {
    static constexpr bool DECODES = FORMAT == LATENTS_FP8;
    static constexpr int STAGES = DECODES ? 4 : 5;

  public:
    static constexpr int THREADS = (3 + DECODES) * QUARTERS * WARP;
    static constexpr int RESIDENT = OCTETS <= 2 && !DECODES ? 2 : 1;

    struct storage : coded_storage<FORMAT> {
        bf16 latents[STAGES][TILE_TOKENS][LATENT_STRIDE];
        /* These are a lane's MMA results. Those of quarter 0 are then replaced by the lane's two
         * words of shares, and the two factors that bring earlier results to the new levels. */
        uint4 scores[2][QUARTERS][OCTETS][WARP];
        float2 inverse_totals[OCTETS][4];
        mbarrier filled[STAGES], emptied[STAGES], scored[2], shared_out[2];
    };

    __device__ static void run(const attention_args &args) {
        storage &shared = shared_as<storage>();
        if (int i = threadIdx.x; i < STAGES) {
            shared.filled[i].init(QUARTERS * WARP);
            shared.emptied[i].init(QUARTERS * WARP);
            if (i < 2) {
                shared.scored[i].init(QUARTERS * WARP);
                shared.shared_out[i].init(QUARTERS * WARP);
            }
        }
        __syncthreads();
        await_inputs();
        if constexpr (DECODES)
            run_four_sets(args);
        else
            run_three_sets(args);
    }

  private:
    /* Registers go from the others to the mixers, for their results. */
    __device__ static void run_three_sets(const attention_args &args) {
        constexpr int EVEN = RESIDENT == 2 ? 80 : 168;
        if (int set = uniform_warp_index() / QUARTERS; set == 0) {
            shrink_registers<EVEN - 8>();
            row_attention(args).score();
        } else if (set == 1) {
            shrink_registers<EVEN - 16>();
            row_attention(args).share();
        } else {
            grow_registers<EVEN + 24>();
            row_attention(args).mix();
        }
    }

    /* Four warps share 4 x 128 registers. */
    __device__ static void run_four_sets(const attention_args &args) {
        if (int set = uniform_warp_index() / QUARTERS; set == 0) {
            grow_registers<160>();
            row_attention(args).score();
        } else if (set == 1) {
            shrink_registers<72>();
            row_attention(args).share();
        } else if (set == 2) {
            grow_registers<192>();
            row_attention(args).mix();
        } else {
            shrink_registers<88>();
            row_attention(args).decode();
        }
    }

    const attention_args &args;
    storage &shared = shared_as<storage>();
    const size_t row = gridDim.y - 1 - blockIdx.y; /* later rows see more, so they go first */
    const row_place place = args.batch.places[row];
    const int tokens = seen_tokens(place.position, args.k), tiles = ceil_div(tokens, TILE_TOKENS);
    const int quarter = uniform_warp_index() % QUARTERS;

    __device__ explicit row_attention(const attention_args &args) : args(args) {
    }

    __device__ uint32_t *head_pairs(int octet) const {
        return ::head_pairs(args, row, blockIdx.x * OCTETS + octet, quarter * QUARTER);
    }

    __device__ void score() {
        uint32_t queries[OCTETS][QUARTER / 8];
#pragma unroll
        for (int o = 0; o < OCTETS; o++)
#pragma unroll
            for (int i = 0; i < QUARTER / 8; i++)
                queries[o][i] = head_pairs(o) ? head_pairs(o)[4 * i] : 0;
        pipeline_cursor<STAGES> now, two_back = {STAGES - 2, 1};
        for (int tile = 0; tile < tiles; tile++, now.advance(), two_back.advance()) {
            float sums[OCTETS][4] = {};
            shared.filled[now.slot].await(now.parity);
#pragma unroll
            for (int step = 0; step < QUARTER / 16; step++) {
                uint4 a = load_tile<quarters::down_first>(
                    &shared.latents[now.slot][0][quarter * QUARTER + 16 * step], LATENT_STRIDE);
#pragma unroll
                for (int o = 0; o < OCTETS; o++)
                    mma(sums[o], a, queries[o][2 * step], queries[o][2 * step + 1]);
            }
            shared.emptied[two_back.slot].await(two_back.parity);
#pragma unroll
            for (int o = 0; o < OCTETS; o++)
                *reinterpret_cast<float4 *>(&shared.scores[tile % 2][quarter][o][lane_index()]) = {
                    sums[o][0], sums[o][1], sums[o][2], sums[o][3]};
            shared.scored[tile % 2].arrive();
        }
    }

    /* This lists a sharer's pool of each tile. Lane l holds those of tiles l, 32 + l and so on. */
    struct pool_list {
        int pools[(MAX_PICKS / QUARTERS + WARP) / WARP];

        __device__ int take(int tile) {
            int pool = __shfl_sync(ALL_LANES, pools[0], tile);
            if (tile % WARP == WARP - 1)
#pragma unroll
                for (int i = 1; i < int(sizeof pools / sizeof *pools); i++)
                    pools[i - 1] = pools[i];
            return pool;
        }
    };

    __device__ pool_list list_pools() const {
        pool_list list;
        auto each = [&](auto value) {
#pragma unroll
            for (int i = 0; i < int(sizeof list.pools / sizeof *list.pools); i++) {
                int index = (i * WARP + lane_index()) * QUARTERS + quarter;
                list.pools[i] = index * POOL_TOKENS < tokens ? value(index, list.pools[i]) : 0;
            }
        };
        each([&](int index, int &) { return seen_pool(&args, row, place.position, index); });
        each([&](int, int &pool) { return paged_pool(&args.batch, place.slot, pool); });
        return list;
    }

    /* Tokens that the row does not see arrive as zeros. */
    __device__ void fetch(pool_list &list, int tile, int slot) {
        if (tile >= tiles)
            return;
        auto *from = static_cast<const bf16 *>(args.latent_cache) +
                     size_t(list.take(tile)) * POOL_TOKENS * LATENT_DIM + 8 * lane_index();
        bf16 *to = &shared.latents[slot][quarter * POOL_TOKENS][8 * lane_index()];
        auto copy = [&](int seen) {
#pragma unroll
            for (int i = 0; i < 2 * POOL_TOKENS; i++)
                copy_async(to + i / 2 * LATENT_STRIDE + i % 2 * 8 * WARP, from + i * 8 * WARP,
                           i / 2 < seen);
        };
        if (tile + 1 < tiles)
            copy(POOL_TOKENS);
        else
            copy(tokens - tile * TILE_TOKENS - quarter * POOL_TOKENS);
        shared.filled[slot].arrive_after_copies();
    }

    /* A pool's latents are consecutive, and those that the row does not see arrive as zeros. Every
     * call commits one group of copies. */
    __device__ void fetch_codes(pool_list &list, int tile) {
        constexpr int PIECES = sizeof(fp8_latent) / 16, POOL_PIECES = POOL_TOKENS * PIECES;
        if (tile < tiles) {
            auto *from = static_cast<const uint4 *>(args.latent_cache) +
                         size_t(list.take(tile)) * POOL_PIECES + lane_index();
            auto *to = reinterpret_cast<uint4 *>(shared.coded[quarter][tile % CODED_STAGES]) +
                       lane_index();
            int seen = (tokens - tile * TILE_TOKENS - quarter * POOL_TOKENS) * PIECES;
#pragma unroll
            for (int i = 0; i < POOL_PIECES; i += WARP)
                if (i + lane_index() < POOL_PIECES)
                    copy_async(to + i, from + i, i + lane_index() < seen);
        }
        commit_copies();
    }

    /* A lane takes eight columns from each half of each token. */
    __device__ void decode() {
        constexpr int PIECES = 2 * POOL_TOKENS;
        pool_list list = list_pools();
        for (int tile = 0; tile < CODED_STAGES; tile++)
            fetch_codes(list, tile);
        pipeline_cursor<STAGES> now;
#pragma unroll 1
        for (int tile = 0; tile < tiles; tile++, now.advance()) {
            const fp8_latent *pool = shared.coded[quarter][tile % CODED_STAGES];
            await_copies<CODED_STAGES - 1>();
            __syncwarp();
            uint2 codes[PIECES];
            uint32_t scales[PIECES];
#pragma unroll
            for (int i = 0; i < PIECES; i++) {
                int piece = i % 2 * WARP + lane_index();
                codes[i] = reinterpret_cast<const uint2 *>(pool[i / 2].codes)[piece];
                scales[i] = pool[i / 2].scales[piece / (MXFP8_GROUP / 8)];
            }
            __syncwarp();
            fetch_codes(list, tile + CODED_STAGES);
            shared.emptied[now.slot].await(now.parity ^ 1);
            bf16 *to = &shared.latents[now.slot][quarter * POOL_TOKENS][8 * lane_index()];
#pragma unroll
            for (int i = 0; i < PIECES; i++)
                store16(to + i / 2 * LATENT_STRIDE + i % 2 * 8 * WARP,
                        mxfp8_as_bf16(codes[i], scales[i]));
            shared.filled[now.slot].arrive();
        }
    }

    __device__ void take_shares(int tile, float (&levels)[2], float (&totals)[2]) {
        alignas(16) float quarter_scores[QUARTERS][4];
#pragma unroll
        for (int q = 0; q < QUARTERS; q++)
            store16(quarter_scores[q], shared.scores[tile % 2][q][quarter][lane_index()]);
        float scores[4], factors[2] = {1, 1};
        join_quarters(quarter_scores, tokens - tile * TILE_TOKENS, scores);
        if (__any_sync(ALL_LANES, fmaxf(scores[0], scores[2]) > levels[0] ||
                                      fmaxf(scores[1], scores[3]) > levels[1])) {
#pragma unroll
            for (int h = 0; h < 2; h++)
                factors[h] = raise_level(levels[h], tile_level(scores, h));
        }
        tile_shares shares(scores, levels);
        uint2 operand = shares.as_operand();
        shared.scores[tile % 2][0][quarter][lane_index()] = {
            operand.x, operand.y, float_bits(factors[0]), float_bits(factors[1])};
        shares.add_to(totals, factors);
    }

    /* Once a tile is scored, the stage of the tile two back is free. */
    __device__ void share() {
        pool_list list;
        pipeline_cursor<STAGES> ahead;
        if constexpr (!DECODES) {
            list = list_pools();
            for (; ahead.slot < STAGES - 2; ahead.advance())
                fetch(list, ahead.slot, ahead.slot);
        }
        float levels[2] = {-INFINITY, -INFINITY}, totals[2] = {};
        for (int tile = 0; tile < tiles; tile++, ahead.advance()) {
            shared.scored[tile % 2].await(tile / 2 % 2);
            if (quarter < OCTETS)
                take_shares(tile, levels, totals);
            shared.shared_out[tile % 2].arrive();
            if constexpr (!DECODES)
                fetch(list, tile + STAGES - 2, ahead.slot);
        }
        float2 inverses = inverse_totals(totals);
        if (quarter < OCTETS && lane_g() == 0)
            shared.inverse_totals[quarter][lane_t()] = inverses;
        team_sync<2 * QUARTERS * WARP>(1);
    }

    using quarter_sums = float[OCTETS][QUARTER / 16][4];

    __device__ static void rescale(float (&sums)[QUARTER / 16][4], float even_head,
                                   float odd_head) {
#pragma unroll
        for (int i = 0; i < QUARTER / 4; i++)
            sums[i / 4][i % 4] *= i % 2 ? odd_head : even_head;
    }

    __device__ void mix() {
        quarter_sums results = {};
        pipeline_cursor<STAGES> now;
        for (int tile = 0; tile < tiles; tile++, now.advance()) {
            shared.shared_out[tile % 2].await(tile / 2 % 2);
            uint2 shares[OCTETS];
#pragma unroll
            for (int o = 0; o < OCTETS; o++) {
                uint4 given = shared.scores[tile % 2][0][o][lane_index()];
                shares[o] = {given.x, given.y};
                if (__any_sync(ALL_LANES, given.z != float_bits(1) || given.w != float_bits(1)))
                    rescale(results[o], bits_float(given.z), bits_float(given.w));
            }
#pragma unroll
            for (int m = 0; m < QUARTER / 16; m++) {
                uint4 a = load_tile<quarters::across_first, true>(
                    &shared.latents[now.slot][0][quarter * QUARTER + 16 * m], LATENT_STRIDE);
#pragma unroll
                for (int o = 0; o < OCTETS; o++)
                    mma(results[o][m], a, shares[o].x, shares[o].y);
            }
            shared.emptied[now.slot].arrive();
        }
        team_sync<2 * QUARTERS * WARP>(1);
        write(results);
    }

    __device__ void write(quarter_sums &results) {
#pragma unroll
        for (int o = 0; o < OCTETS; o++) {
            float2 inverses = shared.inverse_totals[o][lane_t()];
            rescale(results[o], inverses.x, inverses.y);
            uint32_t *to = head_pairs(o);
#pragma unroll
            for (int i = 0; i < QUARTER / 8; i++) {
                const float *sums = &results[o][i / 2][i % 2 * 2];
                uint32_t pair = transpose_8x8(pack_pair(sums[0], sums[1]));
                if (to)
                    to[4 * i] = pair;
            }
        }
    }
};

template <class Attention>
__global__
__launch_bounds__(Attention::THREADS,
                  Attention::RESIDENT) void attend(const __grid_constant__ attention_args args) {
    Attention::run(args);
}

template <int OCTETS, latent_format FORMAT>
void launch_rows(device *gpu, const attention_args &args) {
    using attention = row_attention<OCTETS, FORMAT>;
    launch(gpu, attend<attention>, dim3(ceil_div(args.heads, 8 * OCTETS), args.batch.rows),
           attention::THREADS, args, sizeof(typename attention::storage));
}

/* More heads a block read the latents fewer times; a few rows need more blocks instead. */
template <latent_format FORMAT>
void launch_format(device *gpu, const attention_args &args) {
    constexpr decltype(&launch_rows<1, FORMAT>) LAUNCHERS[] = {
        launch_rows<1, FORMAT>, launch_rows<2, FORMAT>, launch_rows<3, FORMAT>,
        launch_rows<4, FORMAT>};
    int octets = ceil_div(args.heads, 8);
    bool few = octets * args.batch.rows <= gpu->multiprocessors;
    LAUNCHERS[few ? 0 : min_i32(octets, 4) - 1](gpu, args);
}

} // namespace

void attention_cuda(device *gpu, const attention_args *args) {
    if (attend_spread(gpu, *args))
        return;
    if (args->latent_format == LATENTS_FP8)
        launch_format<LATENTS_FP8>(gpu, *args);
    else
        launch_format<LATENTS_PLAIN>(gpu, *args);
}
