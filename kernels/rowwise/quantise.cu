/* Tiling: a thread takes eight values, so half a warp takes a run. Nothing is summed. */
#include "kernels/device/cuda/launch.cuh"
#include "kernels/rowwise/quantise.cuh"

namespace {

constexpr int THREADS = 256, BLOCK_RUNS = THREADS / RUN_LANES;

__device__ octet read_values(const quantise_args &args, size_t row, int run, int part) {
    size_t first = (args.row_map ? size_t(args.row_map[row]) : row) * args.input_stride;
    if (args.input_type == DTYPE_BF16)
        return load_octet(static_cast<const bf16 *>(args.input) + first + run * RUN_VALUES +
                          part * OCTET_VALUES);
    octet values;
    auto *runs = static_cast<const char *>(args.input) + first;
    nvfp4_decode_octet(reinterpret_cast<const nvfp4_run *>(runs) + run, part, values.values);
    return values;
}

/* Lanes past the last run repeat it and store nothing. */
__global__ __launch_bounds__(THREADS) void quantise_runs(
    const __grid_constant__ releasing<quantise_args> args) {
    unsigned number = blockIdx.x * BLOCK_RUNS + threadIdx.x / RUN_LANES,
             count = args.rows * args.runs, read = min(number, count - 1);
    await_inputs(args.releases_early);
    store_run(args.output_type, static_cast<char *>(args.output) + size_t(number) * RUN_BYTES,
              read_values(args, read / args.runs, read % args.runs, threadIdx.x % RUN_LANES),
              number < count);
}

} // namespace

void quantise_cuda(device *gpu, const quantise_args *args) {
    launch(gpu, quantise_runs, ceil_div(args->rows * args->runs, BLOCK_RUNS), THREADS,
           releasing<quantise_args>{*args, gpu->launch_order.releases_early});
}
