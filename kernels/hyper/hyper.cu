/* Two kernels. `merge_streams` updates a segment of columns in registers, eight rows a warp, and
 * multiplies them by `fn` on the spot: one MMA chain a segment, in the order block, pair of steps,
 * stream. `draw_input` takes a row, adds the segments' sums in ascending order, and reads the
 * streams once more. */
#include "kernels/cuda/launch.cuh"
#include "kernels/linear/packed.cuh"

namespace {

constexpr int THREADS = 256, BLOCK_ROWS = 8 * THREADS / WARP;
constexpr int SEGMENT_BLOCKS = HYPER_SEGMENT / BLOCK_INPUTS, FN_STRIPS = 2;
constexpr int SQUARES = HYPER_LOGITS; /* the partial that holds the sum of squares */

struct hyper_job : hyper_args {
    const uint8_t *fn; /* NULL after the last block */
    const float *base, *scale;
};

using fn_segment = uint8_t[FN_STRIPS][HC_STREAMS][SEGMENT_BLOCKS * packed_bf16::BYTES];

__device__ void fetch_fn(fn_segment &to, const hyper_job &job) {
    int segments = job.hidden / HYPER_SEGMENT;
    for (int strip = 0; strip < FN_STRIPS; strip++)
        for (int i = 0; i < HC_STREAMS; i++)
            block_copy_async<THREADS>(to[strip][i],
                                      job.fn + ((strip * HC_STREAMS + i) * segments + blockIdx.x) *
                                                   sizeof to[0][0],
                                      sizeof to[0][0]);
    commit_copies();
}

/* Eight columns of a row: the streams, then the block's output. */
using column_group = uint4[HC_STREAMS + 1];

__device__ void merge_group(column_group &group, const hyper_merge &merge) {
    octet merged[HC_STREAMS] = {};
#pragma unroll
    for (int i = 0; i <= HC_STREAMS; i++) {
        octet source = unpack(group[i]);
#pragma unroll
        for (int j = 0; j < HC_STREAMS; j++)
            add_scaled(merged[j], i < HC_STREAMS ? merge.mix[i][j] : merge.post[j], source);
    }
#pragma unroll
    for (int j = 0; j < HC_STREAMS; j++)
        group[j] = pack(merged[j]);
}

/* Updates the lane's 16 columns of a block, and leaves the new streams in `groups`. */
__device__ void merge_block(const hyper_job &job, size_t row, int column,
                            column_group (&groups)[2]) {
    bf16 *streams = static_cast<bf16 *>(job.streams) + row * HC_STREAMS * job.hidden + column;
    const bf16 *output = static_cast<const bf16 *>(job.block_output) + row * job.hidden + column;
#pragma unroll
    for (int pair = 0; pair < 2; pair++) {
        groups[pair][HC_STREAMS] = load16(output + 8 * pair);
#pragma unroll
        for (int i = 0; i < HC_STREAMS; i++)
            groups[pair][i] =
                job.first ? groups[pair][HC_STREAMS] : load16(streams + i * job.hidden + 8 * pair);
    }
    if (!job.first) {
        hyper_merge merge = job.merges[row];
        merge_group(groups[0], merge);
        merge_group(groups[1], merge);
    }
#pragma unroll
    for (int i = 0; i < HC_STREAMS; i++)
#pragma unroll
        for (int pair = 0; pair < 2; pair++)
            store16(streams + i * job.hidden + 8 * pair, groups[pair][i]);
}

__device__ void write_partials(const hyper_job &job, int first_row,
                               const float (&sums)[FN_STRIPS][4], float squares) {
    auto write = [&](int row, int partial, float value) {
        if (row < job.rows)
            job.workspace[(size_t(row) * gridDim.x + blockIdx.x) * HYPER_PARTIALS + partial] =
                value;
    };
#pragma unroll
    for (int i = 0; i < 2 * HYPER_LOGITS / 8; i++)
        write(first_row + 2 * lane_t() + i % 2, i / 2 * 8 + lane_g(), sums[i / 4][i % 4]);
    squares = warp_reduce<4>(squares);
    if (lane_t() == 0)
        write(first_row + lane_g(), SQUARES, squares);
}

__global__ __launch_bounds__(THREADS, 2) void merge_streams(hyper_job job) {
    __shared__ alignas(16) fn_segment fn;
    if (job.fn)
        fetch_fn(fn, job);
    await_copies<0>();
    __syncthreads();
    await_inputs();
    int first_row = blockIdx.y * BLOCK_ROWS + 8 * warp_index(), row = first_row + lane_g();
    if (first_row >= job.rows)
        return;
    float sums[FN_STRIPS][4] = {}, squares = 0;
#pragma unroll 1
    for (int block = 0; block < SEGMENT_BLOCKS; block++) {
        column_group groups[2] = {};
        if (row < job.rows)
            merge_block(job, row,
                        blockIdx.x * HYPER_SEGMENT + block * BLOCK_INPUTS + lane_t() * LANE_INPUTS,
                        groups);
        if (!job.fn)
            continue;
#pragma unroll
        for (int at = 0; at < 2 * HC_STREAMS; at++) {
            int pair = at / HC_STREAMS, i = at % HC_STREAMS;
            uint4 b = groups[pair][i];
            squares = add_squares(squares, unpack(b));
#pragma unroll
            for (int strip = 0; strip < FN_STRIPS; strip++) {
                step_pair a = packed_bf16::decode(&fn[strip][i][block * packed_bf16::BYTES], pair);
                mma(sums[strip], a.first, b.x, b.y);
                mma(sums[strip], a.second, b.z, b.w);
            }
        }
    }
    if (job.fn)
        write_partials(job, first_row, sums, squares);
}

/* Lane i of the calling warp gets logit i. */
__device__ float row_logit(const hyper_job &job, size_t row) {
    int segments = job.hidden / HYPER_SEGMENT, i = min(lane_index(), HYPER_LOGITS - 1);
    const float *partials =
        job.workspace + row * segments * HYPER_PARTIALS + min(lane_index(), SQUARES);
    float scale = job.scale[min(i / HC_STREAMS, 2)], base = job.base[i], sum = 0;
#pragma unroll 16
    for (int segment = 0; segment < segments; segment++)
        sum += partials[segment * HYPER_PARTIALS];
    float squares = __shfl_sync(ALL_LANES, sum, SQUARES);
    return fmaf(sum * rsqrtf(squares / float(HC_STREAMS * job.hidden) + job.norm_eps), scale, base);
}

/* Lane 4i + j gives the logit of entry [i][j], and gets the entry. */
__device__ float sinkhorn(float logit, int rounds, float eps) {
    float entry = fast_exp2(LOG2_E * (logit - warp_reduce<4>(logit, by_max{})));
    entry = fmaf(entry, fast_inverse(warp_reduce<4>(entry)), eps);
    for (int round = 0; round < rounds; round++) {
        if (round > 0)
            entry *= fast_inverse(warp_reduce<4>(entry) + eps);
        float column = entry + __shfl_xor_sync(ALL_LANES, entry, 4);
        entry *= fast_inverse(column + __shfl_xor_sync(ALL_LANES, column, 8) + eps);
    }
    return entry;
}

__device__ void write_merge(const hyper_job &job, size_t row) {
    float logit = row_logit(job, row);
    int lane = lane_index();
    if (lane / HC_STREAMS == 1)
        job.merges[row].post[lane % HC_STREAMS] = 2 * sigmoid(logit);
    float entry = sinkhorn(__shfl_sync(ALL_LANES, logit, 2 * HC_STREAMS + lane % 16),
                           job.sinkhorn_rounds, job.hc_eps);
    if (lane < 16)
        job.merges[row].mix[lane / HC_STREAMS][lane % HC_STREAMS] = entry;
}

__device__ void draw_row(const hyper_job &job, size_t row) {
    __shared__ float pre[HC_STREAMS];
    if (warp_index() == 0) {
        float weight = job.fn ? sigmoid(row_logit(job, row)) + job.hc_eps : 1.0F / HC_STREAMS;
        if (lane_index() < HC_STREAMS)
            pre[lane_index()] = weight;
    }
    __syncthreads();
    constexpr int TURNS = MAX_HIDDEN / (8 * THREADS);
    const bf16 *streams = static_cast<const bf16 *>(job.streams) + row * HC_STREAMS * job.hidden;
    octet drawn[TURNS] = {};
    float squares = 0;
#pragma unroll
    for (int turn = 0; turn < TURNS; turn++) {
        int column = 8 * (turn * THREADS + threadIdx.x);
        if (column >= job.hidden)
            continue;
#pragma unroll
        for (int i = 0; i < HC_STREAMS; i++)
            add_scaled(drawn[turn], pre[i], load_octet(streams + i * job.hidden + column));
        squares = add_squares(squares, drawn[turn]);
    }
    float scale = rsqrtf(block_reduce<THREADS>(squares) / float(job.hidden) + job.norm_eps);
#pragma unroll
    for (int turn = 0; turn < TURNS; turn++)
        if (int column = 8 * (turn * THREADS + threadIdx.x); column < job.hidden)
            store16(static_cast<bf16 *>(job.block_input) + row * job.hidden + column,
                    pack(weighted(drawn[turn], scale, job.norm_weight + column)));
}

/* The first blocks run the Sinkhorn rounds, a row a warp, beside the blocks that draw the rows. */
__global__ __launch_bounds__(THREADS) void draw_input(hyper_job job) {
    await_inputs();
    int merge_blocks = gridDim.x - job.rows;
    if (int(blockIdx.x) >= merge_blocks)
        draw_row(job, gridDim.x - 1 - blockIdx.x); /* the last rows written are still in L2 */
    else if (int row = blockIdx.x * (THREADS / WARP) + warp_index(); row < job.rows)
        write_merge(job, row);
}

} // namespace

void hyper_cuda(device *gpu, const hyper_args *args) {
    hyper_job job = {*args};
    if (const hyper_weights *weights = args->weights) {
        INVARIANT(block_bytes(weights->fn.format) == packed_bf16::BYTES);
        job.fn = static_cast<const uint8_t *>(weights->fn.data);
        job.base = weights->base;
        job.scale = weights->scale;
    }
    launch(gpu, merge_streams, dim3(job.hidden / HYPER_SEGMENT, ceil_div(job.rows, BLOCK_ROWS)),
           THREADS, job);
    launch(gpu, draw_input, job.rows + (job.fn ? ceil_div(job.rows, THREADS / WARP) : 0), THREADS,
           job);
}
