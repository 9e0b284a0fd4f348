/* Launches a call's products, one kernel for each format. */
#include "kernels/gemm/exl3/exl3.h"
#include "kernels/gemm/tiling.cuh"

namespace {

gemm_operands describe(const gemm_problem &p) {
    const matrix &m = *p.matrix;
    INVARIANT(p.float_output ? !m.gated : m.n % 8 == 0);
    return {.weights = static_cast<const uint8_t *>(m.data),
            .scales = global_scales(m),
            .input = static_cast<const bf16 *>(p.input),
            .output = p.output,
            .input_stride = p.input_stride,
            .output_stride = p.output_stride,
            .inputs = m.k,
            .outputs = m.n,
            .panels = matrix_panels(&m),
            .group_panels = p.group_outputs / PANEL_OUTPUTS,
            .gated = m.gated,
            .float_output = p.float_output,
            .whole_octets = (m.n | p.output_stride) % 8 == 0 && uintptr_t(p.output) % 16 == 0};
}

template <class Packing>
void launch_format(device *gpu, const gemm_args &args) {
    gemm_job job = {.first_row = args.first_row,
                    .rows = args.m,
                    .picks_per_input = max_i32(args.picks_per_input, 1),
                    .beside = gpu->launch_order.start == START_BESIDE,
                    .releases_early = gpu->launch_order.releases_early,
                    .swiglu_limit = args.swiglu_limit,
                    .row_map = args.row_map,
                    .tiles = args.tiles};
    for (int p = 0; p < MAX_GEMM_PROBLEMS && args.problems[p].matrix; p++) {
        const gemm_problem &one = args.problems[p];
        INVARIANT(!(args.tiles && one.float_output));
        if (block_bytes(one.matrix->format) == Packing::BYTES && one.matrix->n > 0)
            job.parts[job.part_count++] = describe(one);
    }
    if (job.part_count == 0 || job.rows == 0)
        return;
    if (job.tiles) {
        job.row_tiles =
            expert_tile_count(args.picks, args.problems[0].matrix->count, args.tile_rows);
        job.tile_rows = args.tile_rows;
    }
    launch_tiles<Packing>(gpu, job);
}

} // namespace

void gemm_cuda(device *gpu, const gemm_args *args) {
    launch_format<packed_bf16>(gpu, *args);
    launch_format<packed_fp8>(gpu, *args);
    launch_format<packed_mxfp8>(gpu, *args);
    launch_format<packed_nvfp4>(gpu, *args);
    exl3_gemm_cuda(gpu, args);
}
