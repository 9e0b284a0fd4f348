/* Tiling: a thread block takes a row, and reads it three times: for its mean, for its variance, and
 * for the output.
 *
 * Order of sums: a thread sums every THREADS-th group of eight columns in order, and the threads'
 * sums are added as a tree. */
#include "kernels/device/cuda/launch.cuh"
#include "kernels/device/cuda/reduce.cuh"
#include "kernels/device/cuda/vectors.cuh"

namespace {

constexpr int THREADS = 256;

__global__ __launch_bounds__(THREADS) void norm_and_gelu(gelu_norm_args args) {
    await_inputs();
    size_t start = size_t(blockIdx.x) * args.width;
    auto for_each_octet = [&](float mean, auto visit) {
        for (int column = 8 * threadIdx.x; column < args.width; column += 8 * THREADS) {
            octet x = load_octet(static_cast<const bf16 *>(args.input) + start + column);
#pragma unroll
            for (int i = 0; i < 8; i++)
                x[i] -= mean;
            visit(x, column);
        }
    };
    float sum = 0, squares = 0;
    for_each_octet(0, [&](const octet &x, int) {
#pragma unroll
        for (int i = 0; i < 8; i++)
            sum += x[i];
    });
    float mean = block_reduce<THREADS>(sum) / float(args.width);
    for_each_octet(mean, [&](const octet &x, int) { squares = add_squares(squares, x); });
    float scale = rsqrtf(block_reduce<THREADS>(squares) / float(args.width) + args.eps);
    for_each_octet(mean, [&](const octet &x, int column) {
        octet y = weighted(x, scale, args.weight + column), bias = load_octet(args.bias + column);
#pragma unroll
        for (int i = 0; i < 8; i++)
            y[i] = gelu(y[i] + bias[i]);
        store16(static_cast<bf16 *>(args.output) + start + column, pack(y));
    });
}

} // namespace

void gelu_norm_cuda(device *gpu, const gelu_norm_args *args) {
    launch(gpu, norm_and_gelu, args->rows, THREADS, *args);
}
