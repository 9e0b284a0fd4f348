/* A row of the grid takes one rank's part, 16 bytes a thread. */
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/reduce.cuh"

namespace {

constexpr int THREADS = 256, BLOCKS_PER_MULTIPROCESSOR = 8;

__global__
__launch_bounds__(THREADS) void assemble_parts(const __grid_constant__ assemble_args args) {
    await_inputs();
    uint32_t first = args.bounds[blockIdx.y] / 16, width = args.bounds[blockIdx.y + 1] / 16 - first;
    size_t whole_width = args.bounds[args.ranks] / 16;
    auto *part = static_cast<const ulonglong2 *>(args.parts[blockIdx.y]);
    uint64_t sum = 0;
#pragma unroll 2
    for (uint32_t at = blockIdx.x * THREADS + threadIdx.x; at < args.rows * width;
         at += gridDim.x * THREADS) {
        size_t place = at / width * whole_width + first + at % width;
        ulonglong2 words = __ldcs(part + at);
        static_cast<ulonglong2 *>(args.whole)[place] = words;
        sum += digest_term(args.key, 2 * place, words.x) +
               digest_term(args.key, 2 * place + 1, words.y);
    }
    sum = block_reduce<THREADS>(sum);
    if (threadIdx.x == 0)
        atomicAdd(reinterpret_cast<unsigned long long *>(args.digest), sum);
}

} // namespace

void assemble_cuda(device *gpu, const assemble_args *args) {
    size_t pieces = size_t(args->rows) * (args->bounds[args->ranks] / 16);
    INVARIANT(pieces <= INT32_MAX);
    int blocks = min_i32(int(round_up(pieces, THREADS) / THREADS),
                         BLOCKS_PER_MULTIPROCESSOR * gpu->multiprocessors);
    launch(gpu, assemble_parts, dim3(ceil_div(blocks, args->ranks), args->ranks), THREADS, *args);
}
