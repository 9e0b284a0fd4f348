/* These kernels serve so few rows that a thread block each would leave the GPU idle.
 *
 * Tiling: the first kernel scores every tile of 16 tokens side by side. In the second, a thread
 * block takes 16 of the latent's columns for eight heads at a time, and each warp finds the shares
 * of a run of tiles.
 *
 * Order of sums: the sums pass from warp to warp, so the order is that of shares.cuh. */
#include "kernels/attention/shares.cuh"

namespace {

constexpr int STRIP = 16, STRIPS = LATENT_DIM / STRIP;
constexpr int RUNS = 8, RUN_TILES = 17, MAX_TILES = RUNS * RUN_TILES;
constexpr int MAX_OCTETS = 32; /* of heads, over all rows */

struct scored_tile {
    float4 scores[WARP];
    float2 levels[4];
};

static_assert(MAX_OCTETS * MAX_TILES * sizeof(scored_tile) <= ATTENTION_WORKSPACE_BYTES);

/* These are eight columns of an fp8 latent. */
struct coded_piece {
    uint2 codes;
    uint32_t scale;
};

struct seen_row {
    const attention_args &args;
    const size_t row = blockIdx.z;
    const row_place place = args.batch.places[row];
    const int tokens = seen_tokens(place.position, args.k), octets = ceil_div(args.heads, 8);

    __device__ scored_tile *scored(int octet) const {
        return static_cast<scored_tile *>(args.workspace) + (row * octets + octet) * MAX_TILES;
    }

    /* Returns where seen pool number `index` lies in the KV cache. */
    __device__ int pool(int index) const {
        return index * POOL_TOKENS < tokens
                   ? paged_pool(&args.batch, place.slot,
                                seen_pool(&args, row, place.position, index))
                   : 0;
    }

    /* Fetches eight columns of a token. A token that is not seen arrives as zeros. */
    __device__ void fetch(void *to, int pool, int token, int column) const {
        copy_async(to,
                   static_cast<const bf16 *>(args.latent_cache) +
                       (size_t(pool) * POOL_TOKENS + token % POOL_TOKENS) * LATENT_DIM + column,
                   token < tokens);
    }

    /* Reads the same from an fp8 cache. The loads go past L1, since they may come before a wait. */
    __device__ coded_piece read(int pool, int token, int column) const {
        if (token >= tokens)
            return {};
        const fp8_latent &latent = static_cast<const fp8_latent *>(
            args.latent_cache)[size_t(pool) * POOL_TOKENS + token % POOL_TOKENS];
        return {__ldcg(reinterpret_cast<const uint2 *>(latent.codes + column)),
                __ldcg(latent.scales + column / MXFP8_GROUP)};
    }
};

/* A warp fetches one of the tile's pools, and multiplies one quarter. */
template <latent_format FORMAT>
__global__
__launch_bounds__(QUARTERS *WARP) void score_tiles(const __grid_constant__ attention_args args) {
    __shared__ alignas(16) bf16 latents[TILE_TOKENS][LATENT_STRIDE];
    __shared__ float4 sums_of[QUARTERS][WARP];
    await_inputs();
    const seen_row seen = {args};
    int tile = blockIdx.x, octet = blockIdx.y, warp = uniform_warp_index();
    if (tile * TILE_TOKENS >= seen.tokens)
        return;
    const uint32_t *pairs = head_pairs(args, seen.row, octet, warp * QUARTER);
    uint32_t queries[QUARTER / 8];
#pragma unroll
    for (int i = 0; i < QUARTER / 8; i++)
        queries[i] = pairs ? pairs[4 * i] : 0;
    int pool = seen.pool(tile * QUARTERS + warp);
    auto each_piece = [&](auto visit) {
#pragma unroll
        for (int i = 0; i < 2 * POOL_TOKENS; i++) {
            int token = warp * POOL_TOKENS + i / 2, column = 8 * (i % 2 * WARP + lane_index());
            visit(i, &latents[token][column], tile * TILE_TOKENS + token, column);
        }
    };
    if constexpr (FORMAT == LATENTS_FP8) {
        coded_piece pieces[2 * POOL_TOKENS];
        each_piece([&](int i, bf16 *, int token, int c) { pieces[i] = seen.read(pool, token, c); });
        each_piece([&](int i, bf16 *to, int, int) {
            store16(to, mxfp8_as_bf16(pieces[i].codes, pieces[i].scale));
        });
    } else {
        each_piece([&](int, bf16 *to, int token, int c) { seen.fetch(to, pool, token, c); });
        commit_copies();
        await_copies<0>();
    }
    __syncthreads();

    float sums[4] = {};
#pragma unroll
    for (int step = 0; step < QUARTER / 16; step++)
        mma(sums,
            load_tile<quarters::down_first>(&latents[0][warp * QUARTER + 16 * step], LATENT_STRIDE),
            queries[2 * step], queries[2 * step + 1]);
    sums_of[warp][lane_index()] = {sums[0], sums[1], sums[2], sums[3]};
    __syncthreads();
    if (warp > 0)
        return;
    alignas(16) float quarter_scores[QUARTERS][4];
#pragma unroll
    for (int q = 0; q < QUARTERS; q++)
        store16(quarter_scores[q], load16(&sums_of[q][lane_index()]));
    float scores[4];
    join_quarters(quarter_scores, seen.tokens - tile * TILE_TOKENS, scores);
    scored_tile &out = seen.scored(octet)[tile];
    out.scores[lane_index()] = {scores[0], scores[1], scores[2], scores[3]};
    float2 levels = {tile_level(scores, 0), tile_level(scores, 1)};
    if (lane_g() == 0)
        out.levels[lane_t()] = levels;
}

template <latent_format FORMAT>
class strip_mixer {
  public:
    struct storage {
        /* These are the 8 x 8 quarters of each tile, across first. */
        uint4 latents[MAX_TILES][4][8];
        float2 run_levels[2][RUNS][4]; /* Successive octets alternate. */
        float handed_on[6][WARP];
        mbarrier turns[RUNS];
    };

    __device__ explicit strip_mixer(const attention_args &args) : seen{args} {
    }

    /* The kernel before has waited for the picks and the latents. */
    __device__ void run() {
        if (lane_index() == 0)
            shared.turns[warp].init(WARP);
        fetch_latents();
        await_inputs();
#pragma unroll 1
        for (int octet = blockIdx.y, parity = 0; octet < seen.octets;
             octet += gridDim.y, parity ^= 1) {
            find_shares(octet, parity);
            take_turn(octet, parity);
        }
    }

  private:
    const seen_row seen;
    storage &shared = shared_as<storage>();
    const int warp = uniform_warp_index(), first_tile = warp * RUN_TILES;
    const int tiles = min(ceil_div(seen.tokens, TILE_TOKENS) - first_tile, RUN_TILES);
    tile_shares shares[RUN_TILES];
    uint2 operands[RUN_TILES];
    float factors[RUN_TILES][2], results[4], totals[2];

    __device__ void take_turn(int octet, int parity) {
        await_copies<0>();
        __syncwarp();
        if (tiles <= 0)
            return;
        uint4 latents[RUN_TILES];
#pragma unroll
        for (int i = 0; i < RUN_TILES; i++)
            latents[i] = load_quarters<true>(
                shared_address(shared.latents[first_tile + min(i, tiles - 1)][0] + lane_index()));
        if (warp > 0)
            shared.turns[warp].await(parity);
        each_sum([&](float &mine, float &handed) { mine = warp > 0 ? handed : 0; });
        mix(latents);
        if ((first_tile + tiles) * TILE_TOKENS >= seen.tokens)
            return write(octet);
        each_sum([](float &mine, float &handed) { handed = mine; });
        shared.turns[warp + 1].arrive();
    }

    __device__ void fetch_latents() {
        int pools[(RUN_TILES * QUARTERS + WARP - 1) / WARP];
#pragma unroll
        for (int i = 0; i < int(sizeof pools / sizeof *pools); i++)
            pools[i] = seen.pool(first_tile * QUARTERS + i * WARP + lane_index());
        int token = lane_index() / 2, half = lane_index() % 2,
            column = blockIdx.x * STRIP + 8 * half;
        auto place = [&](int i) {
            return &shared.latents[first_tile + i][token / 8 * 2 + half][token % 8];
        };
        coded_piece pieces[RUN_TILES];
#pragma unroll
        for (int i = 0; i < RUN_TILES; i++) {
            int pool = __shfl_sync(ALL_LANES, pools[i * QUARTERS / WARP],
                                   i * QUARTERS + token / POOL_TOKENS);
            if constexpr (FORMAT == LATENTS_FP8)
                pieces[i] = seen.read(pool, (first_tile + i) * TILE_TOKENS + token, column);
            else if (i < tiles)
                seen.fetch(place(i), pool, (first_tile + i) * TILE_TOKENS + token, column);
        }
        commit_copies();
        if constexpr (FORMAT == LATENTS_FP8) {
#pragma unroll
            for (int i = 0; i < RUN_TILES; i++)
                *place(i) = mxfp8_as_bf16(pieces[i].codes, pieces[i].scale);
        }
    }

    __device__ void find_shares(int octet, int parity) {
        const scored_tile *scored = seen.scored(octet) + first_tile;
        float2 asked[RUN_TILES], most = {-INFINITY, -INFINITY};
        float4 scores[RUN_TILES];
#pragma unroll
        for (int i = 0; i < RUN_TILES; i++)
            asked[i] = i < tiles ? scored[i].levels[lane_t()] : most;
#pragma unroll
        for (int i = 0; i < RUN_TILES; i++)
            scores[i] = i < tiles ? scored[i].scores[lane_index()] : float4{};
#pragma unroll
        for (int i = 0; i < RUN_TILES; i++)
            most = {fmaxf(most.x, asked[i].x), fmaxf(most.y, asked[i].y)};
        if (lane_g() == 0)
            shared.run_levels[parity][warp][lane_t()] = most;
        __syncthreads();
        most = lane_g() < warp ? shared.run_levels[parity][lane_g()][lane_t()]
                               : float2{-INFINITY, -INFINITY};
        float levels[2] = {across_g(most.x, by_max{}), across_g(most.y, by_max{})};
#pragma unroll
        for (int i = 0; i < RUN_TILES; i++) {
            factors[i][0] = raise_level(levels[0], asked[i].x);
            factors[i][1] = raise_level(levels[1], asked[i].y);
            shares[i] = tile_shares({scores[i].x, scores[i].y, scores[i].z, scores[i].w}, levels);
            operands[i] = shares[i].as_operand();
        }
    }

    template <class Visit>
    __device__ void each_sum(Visit visit) {
#pragma unroll
        for (int i = 0; i < 6; i++)
            visit(i < 4 ? results[i] : totals[i - 4], shared.handed_on[i][lane_index()]);
    }

    __device__ void mix(const uint4 (&latents)[RUN_TILES]) {
#pragma unroll
        for (int i = 0; i < RUN_TILES && i < tiles; i++) {
#pragma unroll
            for (int j = 0; j < 4; j++)
                results[j] *= factors[i][j % 2];
            mma(results, latents[i], operands[i].x, operands[i].y);
            shares[i].add_to(totals, factors[i]);
        }
    }

    __device__ void write(int octet) const {
        float2 inverses = inverse_totals(totals);
        uint32_t *to = head_pairs(seen.args, seen.row, octet, blockIdx.x * STRIP);
#pragma unroll
        for (int i = 0; i < 2; i++) {
            uint32_t pair = transpose_8x8(
                pack_pair(results[2 * i] * inverses.x, results[2 * i + 1] * inverses.y));
            if (to)
                to[4 * i] = pair;
        }
    }
};

static_assert(RUNS == 8, "a lane reads the level of run g");

template <latent_format FORMAT>
__global__
__launch_bounds__(RUNS *WARP) void mix_strips(const __grid_constant__ attention_args args) {
    strip_mixer<FORMAT>(args).run();
}

template <latent_format FORMAT>
void launch_spread(device *gpu, const attention_args &args, int tiles, int octets) {
    int rows = args.batch.rows;
    launch(gpu, score_tiles<FORMAT>, dim3(tiles, octets, rows), QUARTERS * WARP, args);
    /* A second wave would fetch the latents again, and not under the kernel before. */
    int side_by_side =
        min_i32(max_i32(gpu->multiprocessors / (STRIPS * max_i32(rows, 1)), 1), octets);
    launch(gpu, mix_strips<FORMAT>, dim3(STRIPS, side_by_side, rows), RUNS * WARP, args,
           sizeof(typename strip_mixer<FORMAT>::storage));
}

} // namespace

bool attend_spread(device *gpu, const attention_args &args) {
    /* Mixing an octet takes about an eighth of what a thread block takes for a whole row. */
    constexpr int MOST_OCTETS_IN_TURN = 6;
    int octets = ceil_div(args.heads, 8), rows = args.batch.rows, tiles = args.k / QUARTERS + 1;
    if (!args.workspace || tiles > MAX_TILES || octets * rows > MAX_OCTETS ||
        octets * rows * STRIPS > MOST_OCTETS_IN_TURN * gpu->multiprocessors)
        return false;
    if (args.latent_format == LATENTS_FP8)
        launch_spread<LATENTS_FP8>(gpu, args, tiles, octets);
    else
        launch_spread<LATENTS_PLAIN>(gpu, args, tiles, octets);
    return true;
}
