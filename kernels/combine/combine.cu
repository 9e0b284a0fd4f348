/* A thread sums eight columns of a row in float32. */
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/vectors.cuh"

namespace {

constexpr int THREADS = 128;

__global__ __launch_bounds__(THREADS) void combine_rows(combine_args args) {
    await_inputs();
    size_t row = blockIdx.x;
    int column = (blockIdx.y * THREADS + threadIdx.x) * 8;
    if (column >= args.width)
        return;
    bf16 *sums = static_cast<bf16 *>(args.sums) + row * args.width + column;
    const bf16 *outputs = static_cast<const bf16 *>(args.expert_outputs) + column;
    octet sum = load_octet(sums);
#pragma unroll 8
    for (int pick = 0; pick < args.picks; pick++)
        add_scaled(sum, args.weights[row * args.picks + pick],
                   load_octet(outputs + size_t(args.places[row * args.picks + pick]) * args.width));
    store16(sums, pack(sum));
}

} // namespace

void combine_cuda(device *gpu, const combine_args *args) {
    launch(gpu, combine_rows, dim3(args->rows, ceil_div(args->width, 8 * THREADS)), THREADS, *args);
}
