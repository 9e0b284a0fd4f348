/* Sorts a call's problems by weight format, and hands each format's launcher one job. */
#include "kernels/gemm/job.cuh"
#include "kernels/gemm/packed.cuh"

namespace {

void find_weights(packed_weights &to, const gemm_args &, const gemm_problem &p) {
    to = {first_panel(p.matrix), global_scales(*p.matrix),
          block_bytes(p.matrix->format) == packed_bf16::BYTES};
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

/* The job takes the problems whose bits are set in `chosen`. */
template <class Job>
Job job_of(const device *gpu, const gemm_args &args, unsigned chosen) {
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
               .digest_key = digest_key(&args.input_shards),
               .run_type = args.run_type};
    for (int i = 0; i < MAX_GEMM_PROBLEMS && args.problems[i].matrix; i++) {
        const gemm_problem &p = args.problems[i];
        const matrix &m = *p.matrix;
        if (!(chosen >> i & 1))
            continue;
        auto &problem = job.problems[job.problem_count++];
        // clang-format off
        problem = {{}, static_cast<const bf16 *>(p.input), p.output, p.input_stride, p.output_stride,
                   m.k, m.n, matrix_panels(&m), p.group_outputs / PANEL_N, 0, m.gated, p.float_output};
        // clang-format on
        problem.whole_octets = (m.n | p.output_stride) % 8 == 0 && is_aligned(p.output);
        find_weights(problem, args, p);
    }
    if (job.tiles) {
        job.m_tiles = expert_tile_count(args.picks, args.problems[0].matrix->count, args.tile_rows);
        /* An expert with several tiles has its weights read by each of them. */
        job.reads_once = args.picks <= args.problems[0].matrix->count * args.tile_rows;
    }
    return job;
}

class call_launcher {
  public:
    call_launcher(device *gpu, const gemm_args &args) : gpu(gpu), args(args) {
        for (int i = 0; i < MAX_GEMM_PROBLEMS && args.problems[i].matrix; i++)
            left |= (args.m > 0 && args.problems[i].matrix->n > 0) << i;
    }

    /* Only the first launch can fetch weights early, and the quantised matrices are the large ones.
     */
    void run() {
        launch_order order = gpu->launch_order;
        launch_quantised<packed_fp8>(FORMAT_FP8);
        launch_quantised<packed_mxfp8>(FORMAT_MXFP8);
        launch_quantised<packed_nvfp4>(FORMAT_NVFP4);
        launch_problems<packed_job>(problems_in(FORMAT_BF16), launch_packed<packed_bf16>);
        launch_problems<exl3_job>(problems_in(FORMAT_EXL3),
                                  args.rotated_input ? launch_exl3_rotated : launch_exl3);
        gpu->launch_order = order;
    }

  private:
    device *gpu;
    const gemm_args &args;
    unsigned left = 0; /* This has a bit for each problem that is yet to be launched. */

    unsigned problems_in(matrix_format format, bool quantised_inputs = false) const {
        unsigned found = 0;
        for (int i = 0; left >> i; i++)
            if (left >> i & 1 &&
                block_bytes(args.problems[i].matrix->format) == block_bytes(format) &&
                args.problems[i].matrix->quantised_inputs == quantised_inputs)
                found |= 1 << i;
        return found;
    }

    /* The problems are independent. So if the first launch waits for the call's inputs before it
     * releases the next, all the later ones can run beside it. */
    template <class Job, class Launch>
    void launch_problems(unsigned chosen, Launch launch) {
        if (!chosen)
            return;
        left &= ~chosen;
        gpu->launch_order.releases_early &= !left;
        launch(gpu, job_of<Job>(gpu, args, chosen));
        if (gpu->launch_order.start == START_EARLY)
            gpu->launch_order.start = START_BESIDE;
    }

    template <class Packing>
    void launch_quantised(matrix_format format) {
        launch_problems<packed_job>(problems_in(format, true), [=](device *gpu, packed_job job) {
            launch_scaled(gpu, format, job);
        });
        unsigned chosen = problems_in(format), plain = problems_in(FORMAT_BF16);
        if (chosen && plain && (chosen | plain) == left &&
            launch_with_plain<Packing>(gpu, job_of<packed_job>(gpu, args, left)))
            left = 0;
        else
            launch_problems<packed_job>(chosen, launch_packed<Packing>);
    }
};

} // namespace

void gemm_cuda(device *gpu, const gemm_args *args) {
    call_launcher(gpu, *args).run();
}
