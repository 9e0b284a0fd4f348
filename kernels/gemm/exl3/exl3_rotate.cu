/* Tiling: a thread block takes a row, and each half of a warp a run at a time. */
#include "kernels/device/cuda/launch.cuh"
#include "kernels/gemm/exl3/rotation.cuh"

namespace {

constexpr int THREADS = 256;

struct rotate_job {
    const bf16 *input;
    const uint16_t *suh;
    uint16_t *output;
    int k, input_stride;
};

__global__ __launch_bounds__(THREADS) void rotate_rows(const __grid_constant__ rotate_job job) {
    size_t row = blockIdx.x;
    await_inputs();
#pragma unroll 2
    for (int first = 0; first < job.k; first += 8 * THREADS) {
        int column = first + 8 * threadIdx.x, read = min(column, job.k - 8);
        uint4 part = rotated_inputs(load16(job.input + row * job.input_stride + read),
                                    load16(job.suh + read));
        if (column < job.k)
            store_rotated(job.output + row * job.k + column / EXL3_RUN * EXL3_RUN, part);
    }
}

} // namespace

void exl3_rotate_cuda(device *gpu, const exl3_rotate_args *args) {
    launch(gpu, rotate_rows, args->rows, THREADS,
           rotate_job{static_cast<const bf16 *>(args->input), exl3_suh(args->matrix, 0),
                      static_cast<uint16_t *>(args->output), args->matrix->k, args->input_stride});
}
