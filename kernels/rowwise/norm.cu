/* Tiling: a thread block takes a row, which stays in registers.
 *
 * Order of sums: a thread sums the squares of every THREADS-th group of eight columns in order,
 * and the threads' sums are added as a tree. */
#include "kernels/device/cuda/launch.cuh"
#include "kernels/device/cuda/reduce.cuh"
#include "kernels/device/cuda/vectors.cuh"

namespace {

constexpr int THREADS = 256, OCTETS = MAX_HIDDEN / (8 * THREADS);

__global__ __launch_bounds__(THREADS) void norm_rows(norm_args args) {
    await_inputs();
    size_t row = blockIdx.x, width = args.width;
    int from = args.input_rows ? args.input_rows[row] : int(row);
    int to = args.output_rows ? args.output_rows[row] : int(row);
    octet x[OCTETS] = {};
    float squares = 0;
#pragma unroll
    for (int i = 0; i < OCTETS; i++) {
        int column = 8 * (i * THREADS + threadIdx.x);
        if (column >= args.width)
            continue;
        if (from != NO_ROW)
            x[i] = load_octet(static_cast<const bf16 *>(args.input) + from * width + column);
        if (args.bias)
            add_scaled(x[i], 1, load_octet(args.bias + column));
        if (args.addend)
            add_scaled(x[i], 1,
                       load_octet(static_cast<const bf16 *>(args.addend) + row * width + column));
        if (args.sum)
            store16(static_cast<bf16 *>(args.sum) + row * width + column, pack(x[i]));
        squares = add_squares(squares, x[i]);
    }
    float inverse_rms = rsqrtf(block_reduce<THREADS>(squares) / float(args.width) + args.eps);
#pragma unroll
    for (int i = 0; i < OCTETS; i++) {
        int column = 8 * (i * THREADS + threadIdx.x);
        if (column < args.width && to != NO_ROW)
            store16(static_cast<bf16 *>(args.output) + size_t(to) * args.output_stride + column,
                    pack(args.weight ? weighted(x[i], inverse_rms, args.weight + column) : x[i]));
    }
}

} // namespace

void norm_cuda(device *gpu, const norm_args *args) {
    launch(gpu, norm_rows, args->rows, THREADS, *args);
}
