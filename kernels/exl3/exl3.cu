/* Cuts a call's EXL3 products into the tiles of exl3_tile.cuh, a thread block each. */
#include "kernels/exl3/exl3_tile.cuh"

namespace {

using narrow_tiling = exl3_tiling<1, 1, 4, 5, 4>;
using window_tiling = exl3_tiling<1, 4, 1, 3, 2>;
using wide_tiling = exl3_tiling<4, 9, 1, 2, 1>;

static_assert(narrow_tiling::ROWS == NARROW_TILE_ROWS && wide_tiling::ROWS == WIDE_TILE_ROWS);

/* From the call's first row. */
__device__ expert_tile tile_rows(const exl3_job &job, int index, int height) {
    if (!job.tiles)
        return {0, index * height, min(height, job.rows - index * height)};
    await_inputs();
    expert_tile whole = job.tiles[index];
    int first = max(whole.first - job.first_row, 0);
    return {whole.expert, first, min(whole.first + whole.count - job.first_row, job.rows) - first};
}

template <class Tiling>
__global__
__launch_bounds__(THREADS, Tiling::RESIDENT) void exl3_tiles(const __grid_constant__ exl3_job job) {
    expert_tile rows = tile_rows(job, blockIdx.x / job.columns, Tiling::ROWS);
    int column = blockIdx.x % job.columns, p = 0;
    while (p + 1 < job.part_count && job.parts[p + 1].first_column <= column)
        p++;
    const exl3_part &part = job.parts[p];
    if (rows.count > 0)
        exl3_tile<Tiling>(job, part, (column - part.first_column) * Tiling::OUTPUTS, rows).run();
}

exl3_part describe(const product &p) {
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
            .inputs = m.inputs,
            .outputs = m.outputs,
            .group_outputs = p.group_outputs,
            .halves = matrix_halves(&m),
            .float_output = p.float_output,
            .whole_octets = p.output_stride % 4 == 0 && uintptr_t(p.output) % 16 == 0};
}

/* Returns the number of tiles. */
template <class Tiling>
int lay_out(exl3_job &job, const linear_args &args) {
    job.columns = 0;
    for (int p = 0; p < job.part_count; p++) {
        job.parts[p].first_column = job.columns;
        job.columns += ceil_div(job.parts[p].outputs, Tiling::OUTPUTS);
    }
    return job.columns *
           (job.tiles ? expert_tile_count(args.picks, args.products[0].matrix->count, Tiling::ROWS)
                      : ceil_div(job.rows, Tiling::ROWS));
}

/* Estimates the busiest multiprocessor's cycles for a block of inputs, from instruction counts. */
template <class Tiling>
float cycles(const device *gpu, exl3_job job, const linear_args &args) {
    constexpr float DECODE = 180, OCTET_MMAS = 26, OCTET_ROTATION = 55;
    for (int p = 0; p < job.part_count; p++)
        if (job.parts[p].group_outputs % Tiling::OUTPUTS != 0)
            return INFINITY;
    int octets = min_i32(ceil_div(job.rows, 8), Tiling::OCTETS);
    return ceil_div(lay_out<Tiling>(job, args), gpu->multiprocessors) *
           (2 * Tiling::RUNS * (DECODE + OCTET_MMAS * octets) + OCTET_ROTATION * octets);
}

template <class Tiling>
void launch_as(device *gpu, exl3_job &job, const linear_args &args) {
    int tiles = lay_out<Tiling>(job, args);
    launch(gpu, exl3_tiles<Tiling>, tiles, THREADS, job, sizeof(typename Tiling::shared));
}

} // namespace

void exl3_linear_cuda(device *gpu, const linear_args *args) {
    exl3_job job = {.first_row = args->first_row,
                    .rows = args->rows,
                    .picks_per_input = max_i32(args->picks_per_input, 1),
                    .swiglu_limit = args->swiglu_limit,
                    .row_map = args->row_map,
                    .tiles = args->tiles};
    for (int p = 0; p < MAX_PRODUCTS && args->products[p].matrix; p++) {
        const product &one = args->products[p];
        if (one.matrix->format == FORMAT_EXL3 && one.matrix->outputs > 0)
            job.parts[job.part_count++] = describe(one);
    }
    if (job.part_count == 0 || job.rows == 0)
        return;
    if ((job.tiles ? args->tile_rows : job.rows) <= NARROW_TILE_ROWS)
        launch_as<narrow_tiling>(gpu, job, *args);
    else if (job.tiles ||
             cycles<wide_tiling>(gpu, job, *args) < cycles<window_tiling>(gpu, job, *args))
        launch_as<wide_tiling>(gpu, job, *args);
    else
        launch_as<window_tiling>(gpu, job, *args);
}
