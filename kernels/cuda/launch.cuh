/* Every kernel is a dependent launch: it may start while the one before it is still running, and
 * must call await_inputs() before it touches anything but weights. */
#ifndef KERNELS_CUDA_LAUNCH_CUH
#define KERNELS_CUDA_LAUNCH_CUH

#include "kernels/cuda/probe.h"

/* GB10's limit for a block. */
constexpr size_t MAX_SHARED_BYTES = 99 * 1024;

/* Every block must get here, even one with nothing to do: a kernel that ended without waiting would
 * let the next one overtake the one before. */
__device__ inline void await_inputs() {
    asm volatile("griddepcontrol.wait;" ::: "memory");
    asm volatile("griddepcontrol.launch_dependents;");
}

/* The block's dynamic shared memory. */
template <class Layout>
__device__ inline Layout &shared_as() {
    static_assert(sizeof(Layout) <= MAX_SHARED_BYTES);
    extern __shared__ uint4 dynamic_shared[];
    return *reinterpret_cast<Layout *>(dynamic_shared);
}

/* An empty grid launches nothing. */
template <class Args>
void launch(device *gpu, void (*kernel)(Args), dim3 grid, int threads, const Args &args,
            size_t shared_bytes = 0) {
    if (grid.x == 0 || grid.y == 0 || grid.z == 0)
        return;
    INVARIANT(shared_bytes <= MAX_SHARED_BYTES);
    if (shared_bytes > 32 * 1024)
        note_error(gpu, cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                             int(shared_bytes)));
    cudaLaunchAttribute dependent = {};
    dependent.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    dependent.val.programmaticStreamSerializationAllowed = 1;
    cudaLaunchConfig_t config = {
        grid, dim3(threads), shared_bytes, cudaStream_t(gpu->stream), &dependent, 1};
    note_error(gpu, cudaLaunchKernelEx(&config, kernel, args));
}

#endif
