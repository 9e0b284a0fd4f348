/* Rearranges stored rows into the layout of packed.cuh. A thread takes 16 weights of a row. */
#include "kernels/cuda/launch.cuh"
#include "kernels/linear/packed.cuh"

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
    int groups = job.source.inputs / LANE_INPUTS;
    int row = int(thread / groups), group = int(thread % groups);
    if (row >= job.source.rows)
        return;
    int output = job.first_output + row;
    int strip = job.gated ? output / 8 : output / 16, half = job.gated ? job.half : output / 8 % 2;
    uint8_t *block = job.blocks + (size_t(strip) * (groups / 4) + group / 4) * Packing::BYTES;
    Packing::encode(block, output % 8 * 4 + group % 4, half, job.source, row, group * LANE_INPUTS);
}

} // namespace

size_t matrix_bytes_cuda(const matrix *m) {
    return (packed_bytes(*m) + 2 * sizeof(float)) * m->count;
}

void matrix_store_cuda(device *gpu, const matrix_store_args *args) {
    const matrix &m = *args->matrix;
    store_job job = {args->source,
                     static_cast<uint8_t *>(m.data) + packed_bytes(m) * args->index,
                     global_scales(m) + 2 * args->index,
                     args->first_output,
                     args->half,
                     m.gated};
    size_t threads = size_t(args->source.rows) * (m.inputs / LANE_INPUTS);
    with_packing(m.format, [&](auto packing) {
        launch(gpu, store_rows<decltype(packing)>, round_up(threads, THREADS) / THREADS, THREADS,
               job);
    });
}
