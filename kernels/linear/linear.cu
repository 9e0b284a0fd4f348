/* Launches a call's products, one kernel for each format, in the tiling that suits their size. */
#include <type_traits>

#include "kernels/linear/linear_kernel.cuh"

namespace {

/* With few rows, speed is bytes in flight. Plain weights go a strip to a thread block, so that a
 * narrow slice still reaches every multiprocessor; quantised ones need every warp to decode. */
template <class Packing>
using narrow_tiling =
    std::conditional_t<std::is_same_v<Packing, packed_bf16>, tiling<1, 1, 1, 1, 4, 48, 4>,
                       tiling<1, 1, 4, 1, 2, 44, 4>>;
using window_tiling = tiling<1, 2, 2, 2, 2, 48, 4>;
using medium_tiling = tiling<2, 4, 2, 2, 1, 48, 4>;
using expert_tiling = tiling<2, 8, 8, 1, 1, 96, 2>;
using wide_tiling = tiling<4, 8, 2, 2, 1, 96, 2>;

static_assert(narrow_tiling<packed_bf16>::ROWS == NARROW_TILE_ROWS);
static_assert(expert_tiling::ROWS == WIDE_TILE_ROWS);

linear_part describe(const product &p) {
    const matrix &m = *p.matrix;
    INVARIANT(p.float_output ? !m.gated : m.outputs % 8 == 0);
    return {.weights = static_cast<const uint8_t *>(m.data),
            .scales = global_scales(m),
            .input = static_cast<const bf16 *>(p.input),
            .output = p.output,
            .input_stride = p.input_stride,
            .output_stride = p.output_stride,
            .outputs = m.outputs,
            .strips = matrix_strips(m),
            .blocks = m.inputs / BLOCK_INPUTS,
            .group_strips = p.group_outputs / STRIP_OUTPUTS,
            .gated = m.gated,
            .float_output = p.float_output};
}

/* Lays the job out in `Tiling`, and returns its number of tiles. */
template <class Tiling>
int lay_out(linear_job &job, int experts) {
    job.tile_columns = 0;
    for (int p = 0; p < job.part_count; p++) {
        job.parts[p].first_column = job.tile_columns;
        job.tile_columns += ceil_div(job.parts[p].strips, Tiling::STRIPS);
    }
    job.tile_rows =
        job.tiles ? expert_tile_count(job.rows, experts) : ceil_div(job.rows, Tiling::ROWS);
    return job.tile_columns * job.tile_rows;
}

template <class Packing, class Tiling>
void launch_tiles(device *gpu, linear_job &job, int experts) {
    int tiles = lay_out<Tiling>(job, experts);
    launch(gpu, linear_tile<Packing, Tiling>, tiles, Tiling::THREADS, job,
           sizeof(typename tile_product<Packing, Tiling>::storage));
}

template <class Packing>
void launch_job(device *gpu, linear_job &job, int experts) {
    if ((job.tiles ? expert_tile_rows(job.rows, experts) : job.rows) <= NARROW_TILE_ROWS)
        launch_tiles<Packing, narrow_tiling<Packing>>(gpu, job, experts);
    else if (job.tiles)
        launch_tiles<Packing, expert_tiling>(gpu, job, experts);
    else if (job.rows > medium_tiling::ROWS &&
             lay_out<wide_tiling>(job, experts) >= gpu->multiprocessors * 3 / 4)
        launch_tiles<Packing, wide_tiling>(gpu, job, experts);
    else if (job.rows > window_tiling::ROWS &&
             lay_out<medium_tiling>(job, experts) >= gpu->multiprocessors)
        launch_tiles<Packing, medium_tiling>(gpu, job, experts);
    else
        launch_tiles<Packing, window_tiling>(gpu, job, experts);
}

template <class Packing>
void launch_format(device *gpu, const linear_args &args) {
    linear_job job = {.rows = args.rows,
                      .picks_per_input = max_i32(args.picks_per_input, 1),
                      .swiglu_limit = args.swiglu_limit,
                      .row_map = args.row_map,
                      .tiles = args.tiles};
    for (int p = 0; p < MAX_PRODUCTS && args.products[p].matrix; p++) {
        const product &one = args.products[p];
        INVARIANT(!(args.tiles && one.float_output));
        if (block_bytes(one.matrix->format) == Packing::BYTES && one.matrix->outputs > 0)
            job.parts[job.part_count++] = describe(one);
    }
    if (job.part_count > 0)
        launch_job<Packing>(gpu, job, args.products[0].matrix->count);
}

} // namespace

void linear_cuda(device *gpu, const linear_args *args) {
    launch_format<packed_bf16>(gpu, *args);
    launch_format<packed_fp8>(gpu, *args);
    launch_format<packed_nvfp4>(gpu, *args);
}
