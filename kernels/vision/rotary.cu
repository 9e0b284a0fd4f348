/* Tiling: a thread block takes a patch, and a thread eight channels of each of q, k and v. So eight
 * lanes hold a head, and a channel's partner in the rotation is four lanes away.
 *
 * Order of sums: a thread sums its squares in order, and a head's lanes are added as a tree. */
#include "kernels/device/cuda/launch.cuh"
#include "kernels/device/cuda/reduce.cuh"
#include "kernels/device/cuda/vectors.cuh"

namespace {

constexpr int HEAD_LANES = VISION_HEAD_DIM / 8;

struct alignas(16) rotation {
    float cosines[ROTARY_PAIRS], sines[ROTARY_PAIRS];
};

/* Whole warps must call this. */
__device__ uint4 norm_and_rotate(octet x, const float *weight, float eps, const rotation &turn,
                                 float scale) {
    int channel = 8 * (threadIdx.x % HEAD_LANES);
    float squares = warp_reduce<HEAD_LANES>(add_squares(0, x));
    x = weighted(x, rsqrtf(squares / float(VISION_HEAD_DIM) + eps) * scale, weight + channel);
    octet cosines = load_octet(turn.cosines + channel % ROTARY_PAIRS);
    octet sines = load_octet(turn.sines + channel % ROTARY_PAIRS);
#pragma unroll
    for (int i = 0; i < 8; i++) {
        float partner = __shfl_xor_sync(ALL_LANES, x[i], HEAD_LANES / 2);
        x[i] = fmaf(channel < ROTARY_PAIRS ? -partner : partner, sines[i], x[i] * cosines[i]);
    }
    return pack(x);
}

__global__ __launch_bounds__(MAX_VISION_WIDTH / 8) void rotate_heads(rotary_args args) {
    __shared__ rotation turn;
    await_inputs();
    size_t row = blockIdx.x, width = args.width, column = 8 * threadIdx.x;
    bool is_real = column < width;
    uint4 stored[3] = {};
#pragma unroll
    for (int part = 0; part < 3; part++)
        if (is_real)
            stored[part] =
                load16(static_cast<const bf16 *>(args.qkv) + (3 * row + part) * width + column);
    if (int pair = threadIdx.x; pair < ROTARY_PAIRS)
        sincospif(rotary_angle(place_of_patch(args.patches, blockIdx.x), pair) * float(M_1_PI),
                  &turn.sines[pair], &turn.cosines[pair]);
    __syncthreads();
    auto biased = [&](int part) {
        octet x = unpack(stored[part]);
        if (is_real)
            add_scaled(x, 1, load_octet(args.weights.bias + part * width + column));
        return x;
    };
    uint4 query = norm_and_rotate(biased(0), args.weights.query_norm, args.eps, turn, QUERY_SCALE);
    uint4 key = norm_and_rotate(biased(1), args.weights.key_norm, args.eps, turn, 1);
    if (!is_real)
        return;
    bf16 *key_value = static_cast<bf16 *>(args.keys_values) + 2 * row * width + column;
    store16(static_cast<bf16 *>(args.queries) + row * width + column, query);
    store16(key_value, key);
    store16(key_value + width, pack(biased(2)));
}

} // namespace

void rotary_cuda(device *gpu, const rotary_args *args) {
    launch(gpu, rotate_heads, args->patches.count, int(round_up(args->width / 8, WARP)), *args);
}
