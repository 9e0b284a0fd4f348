/* A thread block takes one row and up to 32 heads through the seen tokens, 32 at a time and in
 * order, with a running softmax. Heads are the MMA's columns, so no head's sums depend on
 * another's.
 *
 * For the scores, a warp multiplies 16 tokens by a quarter of the latent's width, and the quarters
 * are added as (0 + 1) + (2 + 3). For the result, a warp owns an eighth of that width. */
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/tensor_core.cuh"

namespace {

constexpr int WARPS = 8, THREADS = WARPS * WARP, TILE_TOKENS = WARPS * POOL_TOKENS;
constexpr int QUARTERS = 4, QUARTER = LATENT_DIM / QUARTERS, WARP_COLUMNS = LATENT_DIM / WARPS;
constexpr int LATENT_STRIDE = LATENT_DIM + 8, SHARE_STRIDE = TILE_TOKENS + 8;

template <int OCTETS> /* of heads */
class row_attention {
    static constexpr int HEADS = 8 * OCTETS;

  public:
    struct storage {
        bf16 latents[2][TILE_TOKENS][LATENT_STRIDE];
        float scores[QUARTERS][HEADS][TILE_TOKENS + 4];
        bf16 shares[HEADS][SHARE_STRIDE];
        float factors[HEADS];
        int32_t pools[MAX_INDEX_TOPK / POOL_TOKENS + 1];
    };

    __device__ explicit row_attention(const attention_args &args)
        : args(args), place(args.batch.places[row]), tokens(seen_tokens(place.position, args.k)),
          heads(args.heads - blockIdx.x * HEADS),
          io(static_cast<bf16 *>(args.queries) +
             (row * args.heads + blockIdx.x * HEADS) * LATENT_DIM) {
    }

    __device__ void run() {
        for (int i = threadIdx.x; i < ceil_div(tokens, POOL_TOKENS); i += THREADS)
            shared.pools[i] =
                paged_pool(&args.batch, place.slot, seen_pool(&args, row, place.position, i));
        load_queries();
        __syncthreads();
        fetch(0);
        for (int tile = 0; tile * TILE_TOKENS < tokens; tile++) {
            await_copies<0>();
            __syncthreads();
            fetch(tile + 1);
            score(shared.latents[tile % 2]);
            __syncthreads();
            if (threadIdx.x < 8 * HEADS)
                update_softmax(tokens - tile * TILE_TOKENS);
            __syncthreads();
            accumulate(shared.latents[tile % 2]);
        }
        write();
    }

  private:
    using latent_tile = bf16[TILE_TOKENS][LATENT_STRIDE];

    const attention_args &args;
    storage &shared = shared_as<storage>();
    const size_t row = gridDim.y - 1 - blockIdx.y; /* later rows see more, so they go first */
    const row_place place;
    const int tokens, heads;
    bf16 *const io;
    const int quarter = warp_index() % QUARTERS;
    uint32_t queries[OCTETS][QUARTER / 8];
    float results[WARP_COLUMNS / 16][OCTETS][4] = {};
    /* Eight threads a head keep its running maximum, and each its part of the running total. */
    float top = -INFINITY, total = 0;

    __device__ void load_queries() {
#pragma unroll
        for (int o = 0; o < OCTETS; o++) {
            int head = 8 * o + lane_g();
            auto *pairs =
                reinterpret_cast<const uint32_t *>(io + head * LATENT_DIM + quarter * QUARTER);
#pragma unroll
            for (int i = 0; i < QUARTER / 8; i++)
                queries[o][i] = head < heads ? pairs[4 * i + lane_t()] : 0;
        }
    }

    /* A warp copies a pool. Tokens that the row does not see arrive as zeros. */
    __device__ void fetch(int tile) {
        if (tile * TILE_TOKENS >= tokens)
            return;
        int first = tile * TILE_TOKENS + warp_index() * POOL_TOKENS;
        size_t pool = shared.pools[min(first, tokens - 1) / POOL_TOKENS];
        auto *from = static_cast<const bf16 *>(args.latent_cache) + pool * POOL_TOKENS * LATENT_DIM;
#pragma unroll
        for (int i = 0; i < 2 * POOL_TOKENS; i++) {
            int t = i / 2, column = 8 * (i % 2 * WARP + lane_index());
            copy_async(&shared.latents[tile % 2][warp_index() * POOL_TOKENS + t][column],
                       from + t * LATENT_DIM + column, first + t < tokens);
        }
        commit_copies();
    }

    __device__ void score(const latent_tile &latents) {
        int first_token = warp_index() / QUARTERS * 16;
        float sums[OCTETS][4] = {};
#pragma unroll
        for (int step = 0; step < QUARTER / 16; step++) {
            uint4 a = load_tile<quarters::down_first>(
                &latents[first_token][quarter * QUARTER + 16 * step], LATENT_STRIDE);
#pragma unroll
            for (int o = 0; o < OCTETS; o++)
                mma(sums[o], a, queries[o][2 * step], queries[o][2 * step + 1]);
        }
#pragma unroll
        for (int o = 0; o < OCTETS; o++)
#pragma unroll
            for (int i = 0; i < 4; i++)
                shared.scores[quarter][8 * o + 2 * lane_t() + i % 2]
                             [first_token + lane_g() + i / 2 * 8] = sums[o][i];
    }

    __device__ void update_softmax(int remaining) {
        int head = threadIdx.x / 8, first = threadIdx.x % 8 * 4;
        alignas(16) float parts[QUARTERS][4];
#pragma unroll
        for (int q = 0; q < QUARTERS; q++)
            store16(parts[q], load16(&shared.scores[q][head][first]));
        float scores[4], new_top = top;
#pragma unroll
        for (int i = 0; i < 4; i++) {
            float sum = (parts[0][i] + parts[1][i]) + (parts[2][i] + parts[3][i]);
            scores[i] = first + i < remaining ? sum * (ATTENTION_SCALE * LOG2_E) : -INFINITY;
            new_top = fmaxf(new_top, scores[i]);
        }
        new_top = warp_reduce<8>(new_top, by_max{});
        float factor = fast_exp2(top - new_top);
        top = new_top;
        uint2 shares = {pack_pair(fast_exp2(scores[0] - top), fast_exp2(scores[1] - top)),
                        pack_pair(fast_exp2(scores[2] - top), fast_exp2(scores[3] - top))};
        /* Of the rounded shares, so that they add up to one. */
        total =
            fmaf(total, factor,
                 (low_of(shares.x) + high_of(shares.x)) + (low_of(shares.y) + high_of(shares.y)));
        *reinterpret_cast<uint2 *>(&shared.shares[head][first]) = shares;
        if (first == 0)
            shared.factors[head] = factor;
    }

    __device__ void apply_factors() {
#pragma unroll
        for (int o = 0; o < OCTETS; o++) {
            float2 factors = *reinterpret_cast<float2 *>(&shared.factors[8 * o + 2 * lane_t()]);
#pragma unroll
            for (int i = 0; i < WARP_COLUMNS / 4; i++)
                results[i / 4][o][i % 4] *= i % 2 ? factors.y : factors.x;
        }
    }

    __device__ void accumulate(const latent_tile &latents) {
        apply_factors();
#pragma unroll
        for (int token = 0; token < TILE_TOKENS; token += 16) {
            uint2 b[OCTETS];
#pragma unroll
            for (int o = 0; o < OCTETS; o++) {
                auto *pairs = reinterpret_cast<uint32_t *>(&shared.shares[8 * o + lane_g()][token]);
                b[o] = {pairs[lane_t()], pairs[4 + lane_t()]};
            }
#pragma unroll
            for (int m = 0; m < WARP_COLUMNS / 16; m++) {
                uint4 a = load_tile<quarters::across_first, true>(
                    &latents[token][warp_index() * WARP_COLUMNS + 16 * m], LATENT_STRIDE);
#pragma unroll
                for (int o = 0; o < OCTETS; o++)
                    mma(results[m][o], a, b[o].x, b[o].y);
            }
        }
    }

    __device__ void write() {
        __syncthreads();
        total = warp_reduce<8>(total);
        if (threadIdx.x < 8 * HEADS && threadIdx.x % 8 == 0)
            shared.factors[threadIdx.x / 8] = 1 / total;
        __syncthreads();
        apply_factors();
#pragma unroll
        for (int o = 0; o < OCTETS; o++)
#pragma unroll
            for (int i = 0; i < WARP_COLUMNS / 8; i++) {
                const float *sums = &results[i / 2][o][i % 2 * 2];
                uint32_t pair = transpose_8x8(pack_pair(sums[0], sums[1]));
                if (int head = 8 * o + lane_g(); head < heads)
                    *reinterpret_cast<uint32_t *>(io + head * LATENT_DIM +
                                                  warp_index() * WARP_COLUMNS + 8 * i +
                                                  2 * lane_t()) = pair;
            }
    }
};

template <int OCTETS>
__global__ __launch_bounds__(THREADS) void attend(const __grid_constant__ attention_args args) {
    await_inputs();
    row_attention<OCTETS>(args).run();
}

template <int OCTETS>
void launch_rows(device *gpu, const attention_args &args) {
    launch(gpu, attend<OCTETS>, dim3(ceil_div(args.heads, 8 * OCTETS), args.batch.rows), THREADS,
           args, sizeof(typename row_attention<OCTETS>::storage));
}

} // namespace

void attention_cuda(device *gpu, const attention_args *args) {
    /* More heads a block read the latents fewer times; a few rows need more blocks instead. */
    int octets = ceil_div(args->heads, 8);
    if (octets == 1 || octets * args->batch.rows <= gpu->multiprocessors)
        launch_rows<1>(gpu, *args);
    else if (octets == 2)
        launch_rows<2>(gpu, *args);
    else if (octets == 3)
        launch_rows<3>(gpu, *args);
    else
        launch_rows<4>(gpu, *args);
}
