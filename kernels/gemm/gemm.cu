/* Sorts a call's problems by weight format, and hands each format's launcher one job. */
#include "kernels/gemm/job.cuh"
#include "kernels/gemm/packed.cuh"

namespace {

void find_weights(packed_weights &to, const gemm_args &, const gemm_problem &p) {
    to = {first_panel(p.matrix), global_scales(*p.matrix)};
}

void find_weights(exl3_weights &to, const gemm_args &args, const gemm_problem &p) {
    exl3_layout layout = exl3_layout_of(p.matrix);
    const uint8_t *data = static_cast<const uint8_t *>(p.matrix->data);
    to = {reinterpret_cast<const exl3_member *>(data),
          exl3_suh(p.matrix, 0),
          data + layout.trellis_offset,
          p.group_outputs,
          matrix_halves(p.matrix),
          p.matrix->outputs_before,
          matrix_stored_outputs(p.matrix)};
    if (args.rotate_for) {
        to.next_suh = exl3_suh(args.rotate_for, 0) + args.rotate_from;
        to.next_suh_stride = exl3_scale_count(args.rotate_for);
    }
}

/* The job takes the problems whose format has this block_bytes(). */
template <class Job>
void launch_format(device *gpu, const gemm_args &args, int bytes, void (*launcher)(device *, Job)) {
    Job job = {.first_row = args.first_row,
               .m = args.m,
               .picks_per_input = max_i32(args.picks_per_input, 1),
               .tile_rows = args.tile_rows,
               .beside = gpu->launch_order.start == START_BESIDE,
               .releases_early = gpu->launch_order.releases_early,
               .swiglu_limit = args.swiglu_limit,
               .row_map = args.row_map,
               .tiles = args.tiles,
               .input_shards = args.input_shards,
               .digest_key = digest_key(&args.input_shards)};
    for (int i = 0; i < MAX_GEMM_PROBLEMS && args.problems[i].matrix; i++) {
        const gemm_problem &p = args.problems[i];
        const matrix &m = *p.matrix;
        if (block_bytes(m.format) != bytes || m.n == 0)
            continue;
        auto &problem = job.problems[job.problem_count++];
        // clang-format off
        problem = {{}, static_cast<const bf16 *>(p.input), p.output, p.input_stride, p.output_stride,
                   m.k, m.n, matrix_panels(&m), p.group_outputs / PANEL_N, 0, m.gated, p.float_output};
        // clang-format on
        problem.whole_octets = (m.n | p.output_stride) % 8 == 0 && is_aligned(p.output);
        find_weights(problem, args, p);
    }
    if (job.problem_count == 0 || job.m == 0)
        return;
    if (job.tiles) {
        job.m_tiles = expert_tile_count(args.picks, args.problems[0].matrix->count, args.tile_rows);
        /* An expert with several tiles has its weights read by each of them. */
        job.reads_once = args.picks <= args.problems[0].matrix->count * args.tile_rows;
    }
    launcher(gpu, job);
}

} // namespace

void gemm_cuda(device *gpu, const gemm_args *args) {
    launch_format(gpu, *args, packed_bf16::BYTES, launch_packed<packed_bf16>);
    launch_format(gpu, *args, packed_fp8::BYTES, launch_packed<packed_fp8>);
    launch_format(gpu, *args, packed_mxfp8::BYTES, launch_packed<packed_mxfp8>);
    launch_format(gpu, *args, packed_nvfp4::BYTES, launch_packed<packed_nvfp4>);
    launch_format(gpu, *args, block_bytes(FORMAT_EXL3),
                  args->rotated_input ? launch_exl3_rotated : launch_exl3);
}
