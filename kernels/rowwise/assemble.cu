/* A row of the grid takes one rank's part of one output, 16 bytes a thread. */
#include "kernels/device/cuda/launch.cuh"
#include "kernels/device/cuda/reduce.cuh"
#include "kernels/rowwise/pieces.cuh"

namespace {

constexpr int THREADS = 256, BLOCKS_PER_MULTIPROCESSOR = 8;

struct assemble_job {
    assemble_args outputs[2];
};

__global__
__launch_bounds__(THREADS) void assemble_parts(const __grid_constant__ assemble_job job) {
    const assemble_args &args = job.outputs[blockIdx.z];
    uint32_t first = args.bounds[blockIdx.y] / 16, width = args.bounds[blockIdx.y + 1] / 16 - first;
    size_t whole_width = args.bounds[args.ranks] / 16;
    auto *part = static_cast<const uint4 *>(args.parts[blockIdx.y]);
    await_inputs_briefly();
    if (blockIdx.x * THREADS >= args.rows * width)
        return;
    uint64_t sum = 0;
#pragma unroll 2
    for (uint32_t at = blockIdx.x * THREADS + threadIdx.x; at < args.rows * width;
         at += gridDim.x * THREADS) {
        size_t place = at / width * whole_width + first + at % width;
        uint4 piece = __ldcs(part + at);
        static_cast<uint4 *>(args.whole)[place] = piece;
        sum += piece_digest(args.key, place, piece);
    }
    sum = block_reduce<THREADS>(sum);
    if (threadIdx.x == 0)
        add_to_digest(args.digest, sum);
}

} // namespace

void assemble_cuda(device *gpu, const assemble_args *args) {
    assemble_job job = {{*args, args->also ? *args->also : assemble_args{}}};
    size_t pieces = 0;
    for (const assemble_args &output : job.outputs)
        pieces += size_t(output.rows) * (output.bounds[output.ranks] / 16);
    INVARIANT(pieces <= INT32_MAX);
    int blocks = min_i32(int(round_up(pieces, THREADS) / THREADS),
                         BLOCKS_PER_MULTIPROCESSOR * gpu->multiprocessors);
    launch(gpu, assemble_parts,
           dim3(ceil_div(blocks, args->ranks), args->ranks, args->also ? 2 : 1), THREADS, job);
}
