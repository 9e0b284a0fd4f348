/* Tiling: a thread takes 16 values, so eight neighbouring lanes take a run. Nothing is summed. */
#include "kernels/device/cuda/launch.cuh"
#include "kernels/device/cuda/reduce.cuh"
#include "kernels/device/cuda/small_floats.cuh"
#include "kernels/device/cuda/vectors.cuh"

namespace {

constexpr int THREADS = 256, VALUES = NVFP4_GROUP, RUN_LANES = RUN_VALUES / VALUES;

__device__ void read_values(const quantise_args &args, size_t row, int run, int part,
                            float (&values)[VALUES]) {
    size_t first = (args.row_map ? size_t(args.row_map[row]) : row) * args.input_stride;
    if (args.input_type == DTYPE_NVFP4_PAIR) {
        auto *runs = static_cast<const char *>(args.input) + first;
        return nvfp4_decode_group(reinterpret_cast<const nvfp4_run *>(runs) + run, part, values);
    }
    auto *from = static_cast<const bf16 *>(args.input) + first + run * RUN_VALUES + part * VALUES;
    octet low = load_octet(from), high = load_octet(from + 8);
#pragma unroll
    for (int i = 0; i < 8; i++) {
        values[i] = low[i];
        values[8 + i] = high[i];
    }
}

__device__ void write_mxfp8(mxfp8_run &run, int part, const float (&values)[VALUES],
                            float largest) {
    uint8_t scale = mxfp8_scale(largest);
    uint2 low = mxfp8_codes(values, scale), high = mxfp8_codes(values + 8, scale);
    store16(run.codes + part * VALUES, {low.x, low.y, high.x, high.y});
    if (part % 2 == 0)
        run.scales[part / 2] = scale;
    else if (part < 7)
        reinterpret_cast<uint32_t *>(run.zeros)[part / 2] = 0;
}

/* Lanes past the last run repeat it and store nothing, so that whole warps meet in the shuffles. */
template <dtype TYPE>
__global__ __launch_bounds__(THREADS) void quantise_runs(
    const __grid_constant__ releasing<quantise_args> args) {
    unsigned number = blockIdx.x * (THREADS / RUN_LANES) + threadIdx.x / RUN_LANES,
             count = args.rows * args.runs, read = min(number, count - 1);
    int part = threadIdx.x % RUN_LANES;
    await_inputs(args.releases_early);
    float values[VALUES];
    read_values(args, read / args.runs, read % args.runs, part, values);
    constexpr int SHARING_LANES = TYPE == DTYPE_MXFP8 ? MXFP8_GROUP / VALUES : RUN_LANES;
    float largest = bits_float(
        warp_reduce<SHARING_LANES>(float_bits(largest_magnitude(values, VALUES, 0)), by_max{}));
    if (number >= count)
        return;
    if constexpr (TYPE == DTYPE_MXFP8)
        write_mxfp8(static_cast<mxfp8_run *>(args.output)[number], part, values, largest);
    else
        nvfp4_encode_group(values, nvfp4_factor_number(largest), part,
                           static_cast<nvfp4_run *>(args.output) + number);
}

} // namespace

void quantise_cuda(device *gpu, const quantise_args *args) {
    launch(gpu,
           args->output_type == DTYPE_MXFP8 ? quantise_runs<DTYPE_MXFP8>
                                            : quantise_runs<DTYPE_NVFP4_PAIR>,
           ceil_div(args->rows * args->runs, THREADS / RUN_LANES), THREADS,
           releasing<quantise_args>{*args, gpu->launch_order.releases_early});
}
