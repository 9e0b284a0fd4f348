/* Tiling: a thread block takes a patch, and a thread eight of its values. */
#include "kernels/device/cuda/launch.cuh"
#include "kernels/device/cuda/vectors.cuh"

namespace {

constexpr int THREADS = PATCH_INPUTS / 8;

__global__ __launch_bounds__(THREADS) void cut_patches(const __grid_constant__ patches_args args) {
    await_inputs();
    patch_place place = place_of_patch(args.patches, blockIdx.x);
    octet values;
#pragma unroll
    for (int i = 0; i < 8; i++)
        values[i] = patch_value(&args, place, 8 * threadIdx.x + i);
    store16(static_cast<bf16 *>(args.output) + size_t(blockIdx.x) * PATCH_INPUTS + 8 * threadIdx.x,
            pack(values));
}

} // namespace

void patches_cuda(device *gpu, const patches_args *args) {
    launch(gpu, cut_patches, args->patches.count, THREADS, *args);
}
