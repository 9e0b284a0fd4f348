/* How kernels are launched, and how they keep the `struct launch_order` of device.h. */
#ifndef KERNELS_DEVICE_CUDA_LAUNCH_CUH
#define KERNELS_DEVICE_CUDA_LAUNCH_CUH

#include "kernels/device/cuda/probe.h"

/* A thread block of GB10 can have no more than this. */
constexpr size_t MAX_SHARED_BYTES = 99 * 1024;

/* A multiprocessor holds at most this many threads, which launch bounds need to know. */
#if __CUDA_ARCH__ >= 1200
constexpr int RESIDENT_THREADS = 1536;
#else
constexpr int RESIDENT_THREADS = 2048;
#endif

__device__ inline void await_earlier() {
    asm volatile("griddepcontrol.wait;" ::: "memory");
}

__device__ inline void let_next_start() {
    asm volatile("griddepcontrol.launch_dependents;");
}

/* Waits for the earlier kernels to end, and releases the next. Every block must get here, even one
 * with nothing to do: a kernel that ended without waiting would let the next one overtake the one
 * before. Unless `releases_early`, the next kernel knows that all but this one have ended. */
__device__ inline void await_inputs(bool releases_early = false) {
    if (releases_early)
        let_next_start();
    await_earlier();
    if (!releases_early)
        let_next_start();
}

/* The arguments of a kernel that obeys the launch order's `releases_early`. */
template <class Args>
struct releasing : Args {
    bool releases_early;
};

/* nvcc ignores an alignment given to a variable template itself. */
struct alignas(128) shared_line {
    uint4 pieces[8];
};

/* The array's size is in its symbol, from which the build checks that each kernel's static and
 * dynamic shared memory together fit GB10. */
template <size_t BYTES>
extern __shared__ shared_line dynamic_shared[];

/* Returns the block's dynamic shared memory, of which the launch gives sizeof(Layout). Whole
 * warps must call this, since a shuffle keeps the compiler from working the address out again at
 * every use. */
template <class Layout>
__device__ inline Layout &shared_as() {
    static_assert(sizeof(Layout) <= MAX_SHARED_BYTES);
    uint32_t address = uint32_t(__cvta_generic_to_shared(dynamic_shared<sizeof(Layout)>));
    address = __shfl_sync(~0U, address, 0);
    return *static_cast<Layout *>(__cvta_shared_to_generic(address));
}

/* A multiprocessor must be empty to move the line between its shared memory and its L1 cache.
 * Small kernels, as a decode step's are, all put the line halfway, so that each can start beside
 * the last. */
inline bool leaves_room(const device *gpu, dim3 grid, size_t shared_bytes) {
    size_t deep =
        round_up(size_t(grid.x) * grid.y * grid.z, gpu->multiprocessors) / gpu->multiprocessors;
    return deep <= 4 && deep * shared_bytes <= size_t(gpu->shared_bytes) / 2;
}

/* An empty grid launches nothing. Clusters are `cluster` blocks along x. */
template <class Args>
void launch(device *gpu, void (*kernel)(Args), dim3 grid, int threads, const Args &args,
            size_t shared_bytes = 0, int cluster = 0) {
    if (grid.x == 0 || grid.y == 0 || grid.z == 0)
        return;
    INVARIANT(shared_bytes <= MAX_SHARED_BYTES);
    if (shared_bytes > 32 * 1024)
        note_error(gpu, cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                             int(shared_bytes)));
    cudaLaunchAttribute attributes[3] = {}, *next = attributes;
    next->id = cudaLaunchAttributeProgrammaticStreamSerialization;
    next++->val.programmaticStreamSerializationAllowed = gpu->launch_order.start != START_AFTER;
    if (leaves_room(gpu, grid, shared_bytes)) {
        next->id = cudaLaunchAttributePreferredSharedMemoryCarveout;
        next++->val.sharedMemCarveout = 50;
    }
    if (cluster) {
        next->id = cudaLaunchAttributeClusterDimension;
        next++->val.clusterDim = {unsigned(cluster), 1, 1};
    }
    cudaLaunchConfig_t config = {grid,         dim3(threads),
                                 shared_bytes, cudaStream_t(gpu->stream),
                                 attributes,   unsigned(next - attributes)};
    note_error(gpu, cudaLaunchKernelEx(&config, kernel, args));
}

#endif
