/* A row of the grid takes one rank's shard, 16 bytes a thread. */
#include "kernels/device/cuda/launch.cuh"
#include "kernels/device/cuda/reduce.cuh"
#include "kernels/rowwise/pieces.cuh"

namespace {

constexpr int THREADS = 256, BLOCKS_PER_MULTIPROCESSOR = 8;

struct assemble_job : gathered {
    uint4 *whole;
    int rows;
    uint64_t key;
    bool releases_early;
};

__global__
__launch_bounds__(THREADS) void assemble_shards(const __grid_constant__ assemble_job args) {
    uint32_t first = args.bounds[blockIdx.y] / 16, width = args.bounds[blockIdx.y + 1] / 16 - first;
    size_t whole_width = args.bounds[args.ranks] / 16;
    auto *shard = static_cast<const uint4 *>(args.shards[blockIdx.y]);
    await_inputs(args.releases_early);
    if (blockIdx.x * THREADS >= args.rows * width)
        return;
    uint64_t sum = 0;
#pragma unroll 2
    for (uint32_t turn = blockIdx.x * THREADS + threadIdx.x; turn < args.rows * width;
         turn += gridDim.x * THREADS) {
        /* Shards that are not copied are read next, from their first row on. So they are taken
         * backwards, and left in L2. */
        uint32_t at = args.whole ? turn : args.rows * width - 1 - turn;
        size_t place = at / width * whole_width + first + at % width;
        uint4 piece = args.whole ? __ldcs(shard + at) : __ldcg(shard + at);
        if (args.whole)
            args.whole[place] = piece;
        sum += piece_digest(args.key, place, piece);
    }
    sum = block_reduce<THREADS>(sum);
    if (threadIdx.x == 0 && args.digest)
        add_to_digest(args.digest, sum);
}

} // namespace

void assemble_cuda(device *gpu, const assemble_args *args) {
    const auto &[input, whole, rows] = *args;
    size_t pieces = size_t(rows) * (input.bounds[input.ranks] / 16);
    INVARIANT(pieces <= INT32_MAX);
    int blocks = min_i32(int(round_up(pieces, THREADS) / THREADS),
                         BLOCKS_PER_MULTIPROCESSOR * gpu->multiprocessors);
    launch(gpu, assemble_shards, dim3(ceil_div(blocks, input.ranks), input.ranks), THREADS,
           assemble_job{input, static_cast<uint4 *>(whole), rows, digest_key(&input),
                        gpu->launch_order.releases_early});
}
