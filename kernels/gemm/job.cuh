/* What a GEMM kernel is told: those problems of one call that share a weight format. gemm.cu fills
 * a job in, and the format's launcher adds the fields that follow from the tiling it chooses. */
#ifndef KERNELS_GEMM_JOB_CUH
#define KERNELS_GEMM_JOB_CUH

#include "kernels/device/cuda/launch.cuh"
#include "kernels/device/cuda/vectors.cuh"
#include "kernels/gemm/exl3/exl3.h"

/* These weights have the layout of packed.cuh, or of scaled/scaled_packed.cuh. */
struct packed_weights {
    const uint8_t *weights;
    const float *scales;
    bool is_plain; /* They are bf16, even if the job's other weights are not. */
};

/* These weights have the layout of exl3/exl3.h. */
struct exl3_weights {
    const exl3_member *members;
    const uint16_t *scales;
    const uint8_t *trellises;
    int group_outputs, halves, outputs_before, stored_outputs;
    /* With `rotate_for`, this is its first expert's `suh` for the problem's first output. */
    const uint16_t *next_suh;
    int next_suh_stride;
};

template <class Weights>
struct job_problem : Weights {
    const bf16 *input;
    void *output;
    int input_stride, output_stride, k, n, panels, group_panels;
    /* A job's problems lie side by side along N, and this one starts here. The unit is a panel for
     * packed weights and a tile for EXL3. */
    int start;
    bool gated, float_output;
    bool whole_octets; /* The output can be stored eight values at a time. */
};

template <class Weights>
struct gemm_job {
    job_problem<Weights> problems[MAX_GEMM_PROBLEMS];
    int problem_count, first_row, m, picks_per_input;
    int n_tiles, m_tiles, tile_rows; /* With `tiles`, the sort has fixed the last two. */
    /* Only the packed kernels read the next seven. `band_tiles` tiles along M run together, so that
     * their inputs stay in L2. */
    int band_tiles;
    bool reads_once;      /* Each weight is read once, and need not stay in L2. */
    bool streams_outputs; /* They are too many to stay in L2, and should not push the inputs out. */
    bool late_tiles;      /* The kernel before may still be writing the tiles. */
    bool evens_last_wave, beside, releases_early;
    float swiglu_limit;
    const int32_t *row_map;
    const expert_tile *tiles;
    int tile_count, wave_tiles; /* Only EXL3 reads these. A wave has a tile a multiprocessor. */
    gathered input_shards;
    uint64_t digest_key;
    dtype run_type; /* Only the scaled kernels read it. */
};

/* This finds one column of an input that is still in shards. */
struct shard_column {
    const bf16 *top; /* This is the column's value in row 0. */
    int stride;
    int end; /* The column's shard ends before this column. */

    __device__ shard_column(const gathered &input, int column) {
        int rank = gathered_rank(&input, column * sizeof(bf16));
        int first = input.bounds[rank] / sizeof(bf16);
        end = input.bounds[rank + 1] / sizeof(bf16);
        stride = end - first;
        top = static_cast<const bf16 *>(input.shards[rank]) + (column - first);
    }

    __device__ const bf16 *in_row(int row) const {
        return top + int64_t(row) * stride;
    }
};

/* Returns the address to which a column of the whole row is added, if that rank's shard holds it.
 */
__device__ inline const bf16 *shard_row_origin(const gathered &input, int rank, int row) {
    int64_t first = input.bounds[rank], width = input.bounds[rank + 1] - first;
    return reinterpret_cast<const bf16 *>(static_cast<const char *>(input.shards[rank]) +
                                          (row * width - first));
}

using packed_problem = job_problem<packed_weights>;
using exl3_problem = job_problem<exl3_weights>;
using packed_job = gemm_job<packed_weights>;
using exl3_job = gemm_job<exl3_weights>;

/* Digests the input in a launch of its own, for a kernel that does not. */
inline void digest_input_alone(device *gpu, const exl3_job &job) {
    assemble_args args = {job.input_shards, nullptr, job.m};
    if (job.input_shards.digest)
        assemble_cuda(gpu, &args);
}

template <class Packing>
void launch_packed(device *gpu, packed_job job);
/* Runs a job that has bf16 problems too, if one kernel suits them all, and says whether it did. */
template <class Packing>
bool launch_with_plain(device *gpu, packed_job job);
void launch_scaled(device *gpu, matrix_format format, packed_job job);
void launch_exl3(device *gpu, exl3_job job);
void launch_exl3_rotated(device *gpu, exl3_job job);

#endif
