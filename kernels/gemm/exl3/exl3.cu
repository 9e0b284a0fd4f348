/* The tilings of the kernel in exl3_tile.cuh, and the heuristic that chooses among them. */
#include "kernels/gemm/exl3/exl3_tile.cuh"

namespace {

// clang-format off
using narrow_tiling = exl3_tiling<exl3_shape{.block_m = NARROW_TILE_ROWS, .block_n = 128,
    .block_k = 512, .warps = 8, .stages = 5, .resident = 4}>;
using decode_tiling = exl3_tiling<exl3_shape{.block_m = 32, .block_n = 128,
    .block_k = 128, .warps = 8, .stages = 3, .resident = 2}>;
using wide_tiling = exl3_tiling<exl3_shape{.block_m = WIDE_TILE_ROWS, .block_n = 512,
    .block_k = 128, .warps = 16, .stages = 2, .resident = 1}>;
// clang-format on

/* Two of either small tiling fit a GB10's multiprocessor. */
static_assert(sizeof(narrow_tiling::shared) <= 48 * 1024 &&
              sizeof(decode_tiling::shared) <= 48 * 1024);

/* Places the problems side by side along N, and returns the number of tiles. */
template <class Tiling>
int lay_out(exl3_job &job) {
    job.n_tiles = 0;
    for (int p = 0; p < job.problem_count; p++) {
        job.problems[p].start = job.n_tiles;
        job.n_tiles += ceil_div(job.problems[p].n, Tiling::BLOCK_N);
    }
    return job.n_tiles * (job.tiles ? job.m_tiles : ceil_div(job.m, Tiling::BLOCK_M));
}

/* Estimates the busiest multiprocessor's cycles for a block of inputs, from instruction counts. */
template <class Tiling>
float cycles(const device *gpu, exl3_job job) {
    constexpr float DECODE = 180, OCTET_MMAS = 26, OCTET_ROTATION = 55;
    for (int p = 0; p < job.problem_count; p++)
        if (job.problems[p].group_outputs % Tiling::BLOCK_N != 0)
            return INFINITY;
    int octets = min_i32(ceil_div(job.m, 8), Tiling::OCTETS);
    return ceil_div(lay_out<Tiling>(job), gpu->multiprocessors) *
           (2 * Tiling::RUNS * (DECODE + OCTET_MMAS * octets) + OCTET_ROTATION * octets);
}

template <class Tiling>
void launch_as(device *gpu, exl3_job &job) {
    if (!Tiling::DIGESTS)
        digest_input_alone(gpu, job);
    job.tile_count = lay_out<Tiling>(job);
    job.wave_tiles = gpu->multiprocessors;
    launch(gpu, exl3_tiles<Tiling>, round_up(job.tile_count, Tiling::RUNS > 1 ? job.wave_tiles : 1),
           Tiling::THREADS, job, sizeof(typename Tiling::shared));
}

} // namespace

void launch_exl3(device *gpu, exl3_job job) {
    if ((job.tiles ? job.tile_rows : job.m) <= NARROW_TILE_ROWS)
        return launch_as<narrow_tiling>(gpu, job);
    float narrow = cycles<narrow_tiling>(gpu, job), decode = cycles<decode_tiling>(gpu, job);
    if (job.tiles || cycles<wide_tiling>(gpu, job) < fminf(narrow, decode))
        return launch_as<wide_tiling>(gpu, job);
    (decode < narrow ? launch_as<decode_tiling> : launch_as<narrow_tiling>)(gpu, job);
}
