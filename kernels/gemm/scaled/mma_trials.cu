/* A warp runs one trial of mma_check.h. */
#include "kernels/device/cuda/launch.cuh"
#include "kernels/gemm/scaled/scaled_mma.cuh"

namespace {

__global__ __launch_bounds__(WARP) void run_trials(mma_trial *trials) {
    await_inputs();
    auto &lane = trials[blockIdx.x].lanes[lane_index()];
    uint4 a = {lane.a[0], lane.a[1], lane.a[2], lane.a[3]};
    uint2 b = {lane.b[0], lane.b[1]};
    if (trials[blockIdx.x].kind == MMA_MXFP8) {
        mma_mxfp8(lane.sums, a, b, lane.a_scales, lane.b_scales);
        emulate_mxfp8(lane.emulated_sums, a, b, lane.a_scales, lane.b_scales);
    } else {
        mma_nvfp4(lane.sums, a, b, lane.a_scales, lane.b_scales);
        emulate_nvfp4(lane.emulated_sums, a, b, lane.a_scales, lane.b_scales);
    }
}

} // namespace

void run_mma_trials_cuda(device *gpu, mma_trial *trials, int32_t count) {
    launch(gpu, run_trials, count, WARP, trials);
}
