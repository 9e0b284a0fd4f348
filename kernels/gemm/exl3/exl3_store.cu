/* Rearranges stored rows into the layout of trellis.cuh. A thread takes a word. */
#include "kernels/device/cuda/launch.cuh"
#include "kernels/gemm/exl3/trellis.cuh"

namespace {

constexpr int THREADS = 256;

struct store_job {
    matrix_rows source;
    exl3_places to;
};

__global__ void store_trellis(store_job job) {
    await_inputs();
    const matrix_rows &source = job.source;
    size_t thread = size_t(blockIdx.x) * THREADS + threadIdx.x;
    const uint16_t *scales = static_cast<const uint16_t *>(source.scales);
    if (thread == 0)
        *job.to.entry = job.to.member;
    if (thread < size_t(source.inputs))
        job.to.suh[thread] = scales[thread];
    if (thread < size_t(source.rows))
        job.to.svh[thread] = scales[source.inputs + thread];
    int line = int(thread / WARP), word = line % source.bits, strip = line / source.bits;
    int blocks = source.inputs / BLOCK_INPUTS, block = strip / RUN_TILES;
    size_t tile = size_t(block % blocks * BLOCK_TILES + lane_t()) * (source.rows / EXL3_TILE) +
                  block / blocks * RUN_TILES + strip % RUN_TILES;
    job.to.trellis[thread] =
        static_cast<const uint32_t *>(source.values)[(8 * tile + lane_g()) * source.bits + word];
}

} // namespace

void exl3_store_cuda(device *gpu, const matrix_store_args *args) {
    launch(gpu, store_trellis,
           trellis_bytes(args->source.bits, args->source.rows, args->source.inputs) /
               sizeof(uint32_t) / THREADS,
           THREADS, store_job{args->source, exl3_places_of(args)});
}
