/* One thread on each multiprocessor asks for a piece at a time. They keep below the memory's rate,
 * or the small kernels that run meanwhile would queue behind them. */
#include <algorithm>

#include "kernels/device/cuda/launch.cuh"
#include "kernels/device/cuda/pipeline.cuh"
#include "kernels/gemm/exl3/exl3.h"
#include "kernels/gemm/panels.h"

namespace {

constexpr uint32_t PIECE_BYTES = 4096;
constexpr float CACHE_SHARE = 0.4F, RATE_SHARE = 0.7F;

struct prefetch_job {
    const char *memory[MAX_PREFETCHED];
    uint32_t bytes[MAX_PREFETCHED];
    const expert_tile *tiles;
    int stretches, experts;
    size_t expert_bytes;
    uint32_t piece_cycles;
};

__global__ __launch_bounds__(1) void fetch_pieces(const __grid_constant__ prefetch_job job) {
    await_inputs();
    uint32_t due = clock();
    for (int i = 0; i < job.stretches; i++) {
        uint32_t bytes = job.bytes[job.tiles ? 0 : i];
        const char *memory = job.memory[job.tiles ? 0 : i];
        if (job.tiles) {
            /* Nothing waits for this kernel, so the tiles may already have been overwritten. */
            expert_tile tile = job.tiles[i];
            if (tile.count == 0 || unsigned(tile.expert) >= unsigned(job.experts))
                return;
            memory += tile.expert * job.expert_bytes;
        }
        for (uint32_t at = blockIdx.x * PIECE_BYTES; at < bytes; at += gridDim.x * PIECE_BYTES) {
            while (int32_t(due - uint32_t(clock())) > 0)
                __nanosleep(20);
            prefetch_to_l2(memory + at, min(PIECE_BYTES, bytes - at));
            due += job.piece_cycles;
        }
    }
}

struct stretch {
    const void *memory;
    size_t bytes;
};

/* Returns the first of the `count` matrices, or only a slice's own weights. */
stretch weights_of(const matrix *m) {
    if (m->n == matrix_stored_outputs(m))
        return {m->data, matrix_bytes_cuda(m) / m->count};
    if (m->format != FORMAT_EXL3)
        return {first_panel(m), matrix_panels(m) * panel_bytes(m)};
    return {static_cast<const char *>(m->data) + exl3_layout_of(m).trellis_offset +
                trellis_bytes(m->total_bits, m->outputs_before, m->k),
            trellis_bytes(m->total_bits, m->n, m->k)};
}

} // namespace

void prefetch_cuda(device *gpu, const prefetch_args *args) {
    const matrix *first = args->matrices[0];
    prefetch_job job = {.tiles = args->tiles,
                        .experts = first->count,
                        .expert_bytes = matrix_bytes_cuda(first) / first->count / 16 * 16};
    size_t room = size_t(CACHE_SHARE * gpu->l2_bytes);
    for (; job.stretches < MAX_PREFETCHED && args->matrices[job.stretches]; job.stretches++) {
        stretch weights = weights_of(args->matrices[job.stretches]);
        size_t bytes = std::min(weights.bytes, room) / 16 * 16;
        job.memory[job.stretches] = static_cast<const char *>(weights.memory);
        job.bytes[job.stretches] = bytes;
        room -= bytes;
    }
    if (job.tiles)
        job.stretches = job.bytes[0] ? min_i32(args->tile_count, 1 + room / job.bytes[0]) : 0;
    job.piece_cycles = gpu->multiprocessors * PIECE_BYTES / (RATE_SHARE * gpu->bytes_a_cycle);

    device beside = *gpu;
    beside.stream = gpu->prefetch_stream;
    beside.launch_order = {START_EARLY};
    note_error(&beside, cudaEventRecord(cudaEvent_t(gpu->fork), cudaStream_t(gpu->stream)));
    note_error(&beside, cudaStreamWaitEvent(cudaStream_t(beside.stream), cudaEvent_t(gpu->fork)));
    launch(&beside, fetch_pieces, gpu->multiprocessors, 1, job);
    gpu->first_error = beside.first_error;
    gpu->prefetching = true;
}
