/* A thread block a row, and a warp for each of its four jobs. Only one warp of a span touches the
 * ring, so it can read the old rows before it writes the new. */
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/reduce.cuh"
#include "kernels/cuda/vectors.cuh"

namespace {

enum warp_job { NORM_QUERY, STORE_LATENT, POOL_WITHIN_SPAN, TEND_RING, JOBS };

__device__ void warp_rms_norm(bf16 *out, const bf16 *x, const float *weight, int length,
                              float eps) {
    float squares = 0;
    for (int c = 8 * lane_index(); c < length; c += 8 * WARP)
        squares = add_squares(squares, load_octet(x + c));
    float scale = rsqrtf(warp_reduce(squares) / float(length) + eps);
    for (int c = 8 * lane_index(); c < length; c += 8 * WARP)
        store16(out + c, pack(weighted(load_octet(x + c), scale, weight + c)));
}

/* Sixteen lanes hold the key. */
__device__ octet layer_norm(octet key, const latent_weights &weights, int c) {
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

__device__ void write_pool(const latent_args &args, const span &s, int pool) {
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
        store16(static_cast<bf16 *>(args.pool_cache) +
                    size_t(paged_pool(&args.batch, s.slot, pool)) * INDEX_DIM + c,
                pack(pooled));
}

__device__ void tend_ring(const latent_args &args, const span &s) {
    int pool = s.position / POOL_TOKENS;
    if (s.position % POOL_TOKENS != 0 && finished_pools(span_end(&s) - 1) > pool)
        write_pool(args, s, pool);
    __syncwarp();
    static_assert(POOL_INPUT_WIDTH == 8 * WARP);
    for (int position = max(s.position, s.state_to); position < span_end(&s); position++)
        static_cast<uint4 *>(pool_ring_row(&args, s.slot, position, sizeof(bf16)))[lane_index()] =
            static_cast<const uint4 *>(
                pool_input_at(&args, &s, position, sizeof(bf16)))[lane_index()];
}

__global__
__launch_bounds__(JOBS *WARP) void append_rows(const __grid_constant__ latent_args args) {
    await_inputs();
    size_t row = blockIdx.x;
    if (warp_index() == NORM_QUERY) {
        bf16 *query = static_cast<bf16 *>(args.low_queries) + row * args.q_rank;
        warp_rms_norm(query, query, args.weights.query_norm, args.q_rank, args.norm_eps);
        return;
    }
    row_place place = args.batch.places[row];
    const span s = args.batch.spans[place.span];
    int pool = place.position / POOL_TOKENS;
    if (warp_index() == STORE_LATENT)
        warp_rms_norm(static_cast<bf16 *>(args.latent_cache) +
                          paged_token(&args.batch, place.slot, place.position) * LATENT_DIM,
                      static_cast<const bf16 *>(args.latents) + row * LATENT_DIM,
                      args.weights.latent_norm, LATENT_DIM, args.norm_eps);
    else if (warp_index() == TEND_RING && place.position == s.position)
        tend_ring(args, s);
    else if (warp_index() == POOL_WITHIN_SPAN && finished_pools(place.position) > pool &&
             pool * POOL_TOKENS >= s.position)
        write_pool(args, s, pool);
}

} // namespace

void latent_cuda(device *gpu, const latent_args *args) {
    launch(gpu, append_rows, args->batch.rows, JOBS * WARP, *args);
}
