#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/vectors.cuh"

namespace {

constexpr int THREADS = 256;

__global__ __launch_bounds__(THREADS) void embed_rows(embed_args args) {
    await_inputs();
    size_t width = args.width;
    const bf16 *from = static_cast<const bf16 *>(args.table) + args.tokens[blockIdx.x] * width;
    bf16 *to = static_cast<bf16 *>(args.output) + blockIdx.x * width;
    for (int column = 8 * threadIdx.x; column < args.width; column += 8 * THREADS)
        store16(to + column, load16(from + column));
}

} // namespace

void embed_cuda(device *gpu, const embed_args *args) {
    launch(gpu, embed_rows, args->rows, THREADS, *args);
}
