/* These functions complete a job for a tiling, and launch its kernel. */
#ifndef KERNELS_GEMM_TILE_LAUNCH_CUH
#define KERNELS_GEMM_TILE_LAUNCH_CUH

#include "kernels/gemm/tiling.cuh"

/* Places the problems side by side along N, and returns the number of tiles. Only problems
 * with the same input share a tile. */
inline int lay_out(packed_job &job, int strips, int tile_rows) {
    int panels = 0;
    for (int p = 0; p < job.problem_count; p++) {
        packed_problem &problem = job.problems[p];
        const packed_problem &last = job.problems[max_i32(p - 1, 0)];
        bool apart = problem.input != last.input || problem.input_stride != last.input_stride ||
                     problem.k != last.k || problem.group_panels || last.group_panels;
        problem.start = apart ? round_up(panels, ceil_div(strips, PANEL_STRIPS)) : panels;
        panels = problem.start + problem.panels;
    }
    job.n_tiles = ceil_div(panels * PANEL_STRIPS, strips);
    job.tile_rows = tile_rows;
    if (!job.tiles)
        job.m_tiles = ceil_div(job.m, tile_rows);
    return job.n_tiles * job.m_tiles;
}

/* A band's rows should stay in L2 while the weights pass. If too few would, the tiles that run
 * at once cover twice as many tiles of rows as of outputs, which reads the least. */
inline int even_band(const device *gpu, const packed_job &job) {
    size_t tile_bytes = size_t(job.tile_rows) * job.problems[0].k * sizeof(bf16);
    int most =
        max_i32(int(gpu->l2_bytes * 0.45 / tile_bytes), int(sqrtf(2.0F * gpu->multiprocessors)));
    return ceil_div(job.m_tiles, ceil_div(job.m_tiles, most));
}

/* A persistent block loads its next tile while it stores the last. But such a block would
 * keep other streams from its multiprocessor, or be kept from it. */
template <class Tiling>
void launch_tiles(device *gpu, packed_job &job, int tile_rows, void (*kernel)(packed_job),
                  size_t shared_bytes) {
    int tiles = lay_out(job, Tiling::STRIPS, tile_rows);
    job.band_tiles = even_band(gpu, job);
    job.late_tiles = job.tiles && job.row_map;
    job.reads_once = job.tiles ? job.reads_once : job.m_tiles == 1;
    size_t output_bytes = sizeof(bf16) * job.m * job.n_tiles * Tiling::PANELS * PANEL_N;
    job.streams_outputs = output_bytes > size_t(gpu->l2_bytes) / 3;
    bool stays = Tiling::RESIDENT == 1 && !gpu->launch_order.shares_device;
    job.evens_last_wave = stays && job.tiles && tiles >= gpu->multiprocessors;
    launch(gpu, kernel, stays ? min_i32(tiles, gpu->multiprocessors) : tiles, Tiling::THREADS, job,
           shared_bytes);
}

#endif
