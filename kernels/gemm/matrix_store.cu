/* Rearranges stored rows into the layout of packed.cuh, or of scaled/scaled_packed.cuh. A thread
 * takes a quarter of a row's block.
 */
#include "kernels/device/cuda/launch.cuh"
#include "kernels/gemm/exl3/exl3.h"
#include "kernels/gemm/scaled/scaled_packed.cuh"

namespace {

constexpr int THREADS = 256;

struct store_job {
    matrix_rows source;
    uint8_t *blocks;
    float *scales;
    int first_output, half;
    bool gated;
};

template <class Packing>
__global__ void store_rows(store_job job) {
    await_inputs();
    size_t thread = size_t(blockIdx.x) * THREADS + threadIdx.x;
    if (thread < 2 && (!job.gated || int(thread) == job.half))
        job.scales[thread] = job.source.global_scale * Packing::FACTOR;
    int groups = 4 * job.source.inputs / Packing::K;
    int row = int(thread / groups), group = int(thread % groups);
    if (row >= job.source.rows)
        return;
    int output = job.first_output + row, place = job.gated ? 2 * output + job.half : output;
    uint8_t *block =
        job.blocks + (size_t(place / PANEL_N) * (groups / 4) + group / 4) * Packing::BYTES;
    Packing::encode(block,
                    {place / 2 % PANEL_STRIPS, place / 8 % 8 * 4 + group % 4, place % 2, job.gated},
                    job.source, row, group * Packing::K / 4);
}

} // namespace

void matrix_store_cuda(device *gpu, const matrix_store_args *args) {
    const matrix &m = *args->matrix;
    if (m.format == FORMAT_EXL3)
        return exl3_store_cuda(gpu, args);
    store_job job = {args->source,
                     static_cast<uint8_t *>(m.data) + packed_bytes(&m) * args->index,
                     global_scales(m) + 2 * args->index,
                     args->first_output,
                     args->half,
                     m.gated};
    auto store = [&](auto packing) {
        size_t threads = size_t(args->source.rows) * (4 * m.k / packing.K);
        launch(gpu, store_rows<decltype(packing)>, round_up(threads, THREADS) / THREADS, THREADS,
               job);
    };
    if (m.quantised_inputs)
        with_scaled_packing(m.format, store);
    else
        with_packing(m.format, store);
}
