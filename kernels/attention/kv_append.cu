/* Tiling: a thread block takes a row, with a warp for each of its four jobs. Only one warp of a
 * span touches the tail buffer, so that warp can read the old rows before it writes the new.
 *
 * Order of sums: a lane sums the squares of every 32nd group of eight columns in order, and the
 * lanes' sums are added as a tree. A pool's tokens are added in order. */
#include "kernels/device/cuda/launch.cuh"
#include "kernels/device/cuda/reduce.cuh"
#include "kernels/device/cuda/small_floats.cuh"
#include "kernels/device/cuda/vectors.cuh"

namespace {

enum warp_job { NORM_QUERY, STORE_LATENT, POOL_WITHIN_SPAN, TEND_TAIL, JOBS };

/* A row's loads are all in flight at once, and its weights' before the wait, up to the real model's
 * query rank. It calls store(column, eight bf16s) for each piece of the result. */
template <class Store>
__device__ void await_and_normalise(const bf16 *x, const float *weight, int length, float eps,
                                    bool releases_early, Store store) {
    constexpr int HELD = 6, STRIDE = 8 * WARP;
    int first = 8 * lane_index();
    octet weights[HELD];
    uint4 values[HELD];
#pragma unroll
    for (int i = 0; i < HELD; i++)
        weights[i] = load_octet(weight + min(first + i * STRIDE, length - 8));
    await_inputs(releases_early);
    float squares = 0;
#pragma unroll
    for (int i = 0; i < HELD; i++)
        values[i] = first + i * STRIDE < length ? load16(x + first + i * STRIDE) : uint4{};
#pragma unroll
    for (int i = 0; i < HELD; i++)
        squares = add_squares(squares, unpack(values[i]));
#pragma unroll 1
    for (int c = first + HELD * STRIDE; c < length; c += STRIDE)
        squares = add_squares(squares, load_octet(x + c));
    float scale = rsqrtf(warp_reduce(squares) / float(length) + eps);
#pragma unroll
    for (int i = 0; i < HELD; i++)
        if (first + i * STRIDE < length)
            store(first + i * STRIDE, pack(weighted(unpack(values[i]), scale, weights[i])));
#pragma unroll 1
    for (int c = first + HELD * STRIDE; c < length; c += STRIDE)
        store(c, pack(weighted(load_octet(x + c), scale, weight + c)));
}

/* A whole warp calls this, and four neighbouring lanes hold a group. */
__device__ void store_fp8(fp8_latent &latent, int column, uint4 piece) {
    octet values = unpack(piece);
    uint32_t largest = float_bits(largest_magnitude(values.values, 8, 0));
    uint8_t scale = mxfp8_scale(bits_float(warp_reduce<MXFP8_GROUP / 8>(largest, by_max{})));
    *reinterpret_cast<uint2 *>(latent.codes + column) = mxfp8_codes(values.values, scale);
    if (column % MXFP8_GROUP == 0)
        latent.scales[column / MXFP8_GROUP] = scale;
}

/* Sixteen lanes hold the key. */
__device__ octet layer_norm(octet key, const kv_append_weights &weights, int c) {
    float sum = 0;
#pragma unroll
    for (int i = 0; i < 8; i++)
        sum += key[i];
    float mean = warp_reduce<INDEX_DIM / 8>(sum) / INDEX_DIM;
#pragma unroll
    for (int i = 0; i < 8; i++)
        key[i] -= mean;
    float variance = warp_reduce<INDEX_DIM / 8>(add_squares(0, key)) / INDEX_DIM;
    key = weighted(key, rsqrtf(variance + INDEX_NORM_EPS), weights.key_norm + c);
    add_scaled(key, 1, load_octet(weights.key_bias + c));
    return key;
}

__device__ void write_pool(const kv_append_args &args, const span &s, int pool) {
    int c = 8 * lane_index() % INDEX_DIM;
    octet keys[POOL_TOKENS], gates[POOL_TOKENS], pooled;
#pragma unroll
    for (int t = 0; t < POOL_TOKENS; t++) {
        auto *input = static_cast<const bf16 *>(
            pool_input_at(&args, &s, pool * POOL_TOKENS + t, sizeof(bf16)));
        keys[t] = layer_norm(load_octet(input + c), args.weights, c);
        gates[t] = load_octet(input + INDEX_DIM + c);
        add_scaled(gates[t], 1, load_octet(args.weights.position_bias + t * INDEX_DIM + c));
    }
#pragma unroll
    for (int i = 0; i < 8; i++) {
        float top = fmaxf(fmaxf(gates[0][i], gates[1][i]), fmaxf(gates[2][i], gates[3][i]));
        float total = 0, sum = 0;
#pragma unroll
        for (int t = 0; t < POOL_TOKENS; t++) {
            float share = fast_exp2(LOG2_E * (gates[t][i] - top));
            total += share;
            sum = fmaf(share, keys[t][i], sum);
        }
        pooled[i] = sum * fast_inverse(total);
    }
    if (lane_index() < INDEX_DIM / 8)
        store16(static_cast<bf16 *>(args.index_key_cache) +
                    size_t(paged_pool(&args.batch, s.slot, pool)) * INDEX_DIM + c,
                pack(pooled));
}

__device__ void keep_rows(const kv_append_args &args, const span &s) {
    static_assert(POOL_INPUT_WIDTH == 8 * WARP);
#pragma unroll 1
    for (int position = max(s.position, s.state_to); position < span_end(&s); position++)
        static_cast<uint4 *>(pool_tail_row(&args, s.slot, position, sizeof(bf16)))[lane_index()] =
            static_cast<const uint4 *>(
                pool_input_at(&args, &s, position, sizeof(bf16)))[lane_index()];
}

template <latent_format FORMAT>
__global__ __launch_bounds__(JOBS *WARP) void append_rows(
    const __grid_constant__ releasing<kv_append_args> args) {
    size_t row = blockIdx.x;
    row_place place = args.batch.places[row]; /* the batch is the host's work */
    if (FORMAT == LATENTS_FP8 && warp_index() == STORE_LATENT) {
        fp8_latent &latent = static_cast<fp8_latent *>(
            args.latent_cache)[paged_token(&args.batch, place.slot, place.position)];
        return await_and_normalise(
            static_cast<const bf16 *>(args.latents) + row * args.input_stride,
            args.weights.latent_norm, LATENT_DIM, args.norm_eps, args.releases_early,
            [&](int column, uint4 piece) { store_fp8(latent, column, piece); });
    }
    if (warp_index() == NORM_QUERY || warp_index() == STORE_LATENT) {
        bool query = warp_index() == NORM_QUERY;
        if (query && int(row) >= args.query_rows)
            return await_inputs(args.releases_early);
        bf16 *low_query = static_cast<bf16 *>(args.low_queries) + row * args.q_rank;
        bf16 *out = query ? low_query
                          : static_cast<bf16 *>(args.latent_cache) +
                                paged_token(&args.batch, place.slot, place.position) * LATENT_DIM;
        return await_and_normalise(
            query ? low_query : static_cast<const bf16 *>(args.latents) + row * args.input_stride,
            query ? args.weights.query_norm : args.weights.latent_norm,
            query ? args.q_rank : LATENT_DIM, args.norm_eps, args.releases_early,
            [&](int column, uint4 piece) { store16(out + column, piece); });
    }
    const span s = args.batch.spans[place.span];
    await_inputs(args.releases_early);
    int pool = place.position / POOL_TOKENS;
    bool tends = warp_index() == TEND_TAIL, begun_before = pool * POOL_TOKENS < s.position;
    if (tends && place.position != s.position)
        return;
    if (begun_before == tends && finished_pools(tends ? span_end(&s) - 1 : place.position) > pool)
        write_pool(args, s, pool);
    __syncwarp();
    if (tends)
        keep_rows(args, s);
}

} // namespace

void kv_append_cuda(device *gpu, const kv_append_args *args) {
    launch(gpu,
           args->latent_format == LATENTS_FP8 ? append_rows<LATENTS_FP8>
                                              : append_rows<LATENTS_PLAIN>,
           args->batch.rows, JOBS * WARP,
           releasing<kv_append_args>{*args, gpu->launch_order.releases_early});
}
