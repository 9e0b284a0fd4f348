/* Cuts a call's EXL3 products into the tiles of exl3_tile.cuh, a thread block each. */
#include "kernels/gemm/exl3/exl3_tile.cuh"

namespace {

/* Two of either small tiling fit a GB10's multiprocessor. */
using narrow_tiling = exl3_tiling<8, 1, 1, 4, 5, 4>;
using window_tiling = exl3_tiling<8, 1, 4, 1, 3, 2>;
using wide_tiling = exl3_tiling<16, 2, 9, 1, 2, 1>;

static_assert(sizeof(narrow_tiling::shared) <= 48 * 1024 &&
              sizeof(window_tiling::shared) <= 48 * 1024);
static_assert(narrow_tiling::ROWS == NARROW_TILE_ROWS && wide_tiling::ROWS == WIDE_TILE_ROWS);

__device__ bool is_used(const exl3_job &job, int tile) {
    return tile < job.tile_count && (!job.tiles || job.tiles[tile / job.columns].count > 0);
}

/* From the call's first row. */
__device__ expert_tile tile_rows(const exl3_job &job, int index, int height) {
    if (!job.tiles)
        return {0, index * height, min(height, job.rows - index * height)};
    expert_tile whole = job.tiles[index];
    int first = max(whole.first - job.first_row, 0);
    return {whole.expert, first, min(whole.first + whole.count - job.first_row, job.rows) - first};
}

/* If a last wave of wide tiles would leave half of the GPU idle, two blocks share each tile's
 * outputs. */
template <class Tiling>
__global__
__launch_bounds__(Tiling::THREADS,
                  Tiling::RESIDENT) void exl3_tiles(const __grid_constant__ exl3_job job) {
    if (job.tiles)
        await_inputs();
    int tile = blockIdx.x, place = tile % job.wave_tiles;
    slice outputs = {0, Tiling::OUTPUTS};
    if (Tiling::RUNS > 1 && !is_used(job, tile - place + job.wave_tiles / 2)) {
        tile += place / 2 - place;
        outputs = {place % 2 * Tiling::OUTPUTS / 2, Tiling::OUTPUTS / 2};
    }
    if (tile >= job.tile_count)
        return await_inputs();
    int column = tile % job.columns, p = 0;
    while (p + 1 < job.part_count && job.parts[p + 1].first_column <= column)
        p++;
    const exl3_part &part = job.parts[p];
    outputs.first += (column - part.first_column) * Tiling::OUTPUTS;
    outputs.count = min(outputs.count, part.outputs - outputs.first);
    expert_tile rows = tile_rows(job, tile / job.columns, Tiling::ROWS);
    if (rows.count <= 0 || outputs.count <= 0)
        return await_inputs();
    exl3_tile<Tiling>(job, part, outputs, rows).run();
}

exl3_part describe(const gemm_problem &p) {
    const matrix &m = *p.matrix;
    INVARIANT(!(p.float_output && m.gated));
    exl3_layout layout = exl3_layout_of(&m);
    const uint8_t *data = static_cast<const uint8_t *>(m.data);
    return {.members = reinterpret_cast<const exl3_member *>(data),
            .scales = reinterpret_cast<const uint16_t *>(data + layout.scales_offset),
            .trellises = data + layout.trellis_offset,
            .input = static_cast<const bf16 *>(p.input),
            .output = p.output,
            .input_stride = p.input_stride,
            .output_stride = p.output_stride,
            .inputs = m.k,
            .outputs = m.n,
            .group_outputs = p.group_outputs,
            .halves = matrix_halves(&m),
            .float_output = p.float_output,
            .whole_octets = p.output_stride % 4 == 0 && uintptr_t(p.output) % 16 == 0};
}

/* Returns the number of tiles. */
template <class Tiling>
int lay_out(exl3_job &job, const gemm_args &args) {
    job.columns = 0;
    for (int p = 0; p < job.part_count; p++) {
        job.parts[p].first_column = job.columns;
        job.columns += ceil_div(job.parts[p].outputs, Tiling::OUTPUTS);
    }
    return job.columns *
           (job.tiles ? expert_tile_count(args.picks, args.problems[0].matrix->count, Tiling::ROWS)
                      : ceil_div(job.rows, Tiling::ROWS));
}

/* Estimates the busiest multiprocessor's cycles for a block of inputs, from instruction counts. */
template <class Tiling>
float cycles(const device *gpu, exl3_job job, const gemm_args &args) {
    constexpr float DECODE = 180, OCTET_MMAS = 26, OCTET_ROTATION = 55;
    for (int p = 0; p < job.part_count; p++)
        if (job.parts[p].group_outputs % Tiling::OUTPUTS != 0)
            return INFINITY;
    int octets = min_i32(ceil_div(job.rows, 8), Tiling::OCTETS);
    return ceil_div(lay_out<Tiling>(job, args), gpu->multiprocessors) *
           (2 * Tiling::RUNS * (DECODE + OCTET_MMAS * octets) + OCTET_ROTATION * octets);
}

template <class Tiling>
void launch_as(device *gpu, exl3_job &job, const gemm_args &args) {
    job.tile_count = lay_out<Tiling>(job, args);
    job.wave_tiles = gpu->multiprocessors;
    launch(gpu, exl3_tiles<Tiling>, round_up(job.tile_count, Tiling::RUNS > 1 ? job.wave_tiles : 1),
           Tiling::THREADS, job, sizeof(typename Tiling::shared));
}

void launch_fastest(device *gpu, exl3_job &job, const gemm_args &args) {
    float narrow = cycles<narrow_tiling>(gpu, job, args),
          window = cycles<window_tiling>(gpu, job, args);
    if (cycles<wide_tiling>(gpu, job, args) < fminf(narrow, window))
        launch_as<wide_tiling>(gpu, job, args);
    else if (window < narrow)
        launch_as<window_tiling>(gpu, job, args);
    else
        launch_as<narrow_tiling>(gpu, job, args);
}

} // namespace

void exl3_gemm_cuda(device *gpu, const gemm_args *args) {
    exl3_job job = {.first_row = args->first_row,
                    .rows = args->m,
                    .picks_per_input = max_i32(args->picks_per_input, 1),
                    .swiglu_limit = args->swiglu_limit,
                    .row_map = args->row_map,
                    .tiles = args->tiles};
    for (int p = 0; p < MAX_GEMM_PROBLEMS && args->problems[p].matrix; p++) {
        const gemm_problem &one = args->problems[p];
        if (one.matrix->format == FORMAT_EXL3 && one.matrix->n > 0)
            job.parts[job.part_count++] = describe(one);
    }
    if (job.part_count == 0 || job.rows == 0)
        return;
    if ((job.tiles ? args->tile_rows : job.rows) <= NARROW_TILE_ROWS)
        launch_as<narrow_tiling>(gpu, job, *args);
    else if (job.tiles)
        launch_as<wide_tiling>(gpu, job, *args);
    else
        launch_fastest(gpu, job, *args);
}
