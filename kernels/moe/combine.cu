/* A thread takes eight columns of a row, and adds the picks to them in order, in float32. */
#include "kernels/device/cuda/launch.cuh"
#include "kernels/device/cuda/reduce.cuh"
#include "kernels/device/cuda/vectors.cuh"

namespace {

constexpr int THREADS = 128, AT_ONCE = 8;

__global__ __launch_bounds__(THREADS) void combine_rows(releasing<combine_args> args) {
    size_t row = blockIdx.x, mine = row * args.picks + min(lane_index(), args.picks - 1);
    int place = __ldcg(args.places + mine);
    float weight = __ldcg(args.weights + mine);
    await_inputs(args.releases_early);
    int column = (blockIdx.y * THREADS + threadIdx.x) * 8;
    bool real = column < args.width;
    bf16 *sums = static_cast<bf16 *>(args.sums) + row * args.width + column;
    const bf16 *outputs = static_cast<const bf16 *>(args.expert_outputs) + column;
    uint4 start = real ? load16(sums) : uint4{};
    octet sum;
#pragma unroll 1
    for (int first = 0; first < args.picks; first += AT_ONCE) {
        uint4 terms[AT_ONCE];
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++) {
            size_t from = __shfl_sync(ALL_LANES, place, first + i);
            terms[i] = real ? load16(outputs + from * args.width) : uint4{};
        }
        if (first == 0)
            sum = unpack(start);
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++)
            if (float factor = __shfl_sync(ALL_LANES, weight, first + i); first + i < args.picks)
                add_scaled(sum, factor, unpack(terms[i]));
    }
    if (real)
        store16(sums, pack(sum));
}

} // namespace

void combine_cuda(device *gpu, const combine_args *args) {
    launch(gpu, combine_rows, dim3(args->rows, ceil_div(args->width, 8 * THREADS)), THREADS,
           releasing<combine_args>{*args, gpu->launch_order.releases_early});
}
