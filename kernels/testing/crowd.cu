#include "kernels/testing/crowd.h"

#include "kernels/device/cuda/launch.cuh"
#include "kernels/device/cuda/reduce.cuh"

namespace {

constexpr int THREADS = 160;

/* All the lanes of a warp read one bank, so each load takes 32 turns. Five warps load the four
 * quarters of a multiprocessor unevenly. */
__global__ __launch_bounds__(THREADS) void read_one_bank(int cycles) {
    __shared__ volatile int words[WARP][WARP];
    if (threadIdx.x < WARP)
        words[threadIdx.x][0] = 0;
    __syncthreads();
    for (long long end = clock64() + cycles; clock64() < end;) {
        int sum = 0;
#pragma unroll
        for (int i = 0; i < 16; i++)
            sum += words[(lane_index() + i) % WARP][0];
        end += sum;
    }
}

} // namespace

void crowd_gpu(device *gpu, int32_t cycles) {
    launch(gpu, read_one_bank, gpu->multiprocessors, THREADS, cycles);
}
