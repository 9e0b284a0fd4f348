/* A warp keeps one page of pool keys in registers, as four A operands, while the thread block
 * streams rows' queries past it through shared memory. A lane adds heads 8o + 2t and 8o + 2t + 1
 * for o ascending, and the four lanes' sums are added as (0 + 2) + (1 + 3). */
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/tensor_core.cuh"

namespace {

constexpr int WARPS = 4, THREADS = WARPS * WARP, BLOCK_POOLS = WARPS * PAGE_POOLS;
constexpr int STAGES = 3, STAGE_ROWS = 2, MAX_BLOCK_ROWS = 128;
constexpr int TILES = PAGE_POOLS / 16, PIECES = INDEX_DIM / 8, STEPS = INDEX_DIM / 16;

struct scores_job : scores_args {
    int block_rows;
};

struct stage {
    /* Odd heads swap each two groups of four pieces, against bank conflicts. */
    uint4 queries[STAGE_ROWS][INDEX_HEADS][PIECES];
    float head_weights[STAGE_ROWS][INDEX_HEADS];
};

using page_keys = uint4[TILES][STEPS];

/* Makes the compiler put a value in its operand's place once, not at every use. */
__device__ uint32_t pinned(uint32_t value) {
    asm volatile("prmt.b32 %0, %0, 0, 0x3210;" : "+r"(value));
    return value;
}

/* Lane 4g + t takes pieces t, 4 + t, ... of pools 2g and 2g + 1 of each tile. */
__device__ void load_page(page_keys &keys, const bf16 *page) {
    const uint4 *mine = reinterpret_cast<const uint4 *>(page) + 2 * lane_g() * PIECES + lane_t();
    uint4 loaded[TILES][2][STEPS / 2];
#pragma unroll
    for (int i = 0; i < TILES * STEPS; i++)
        loaded[i / 8][i / 4 % 2][i % 4] = mine[(i / 8 * 16 + i / 4 % 2) * PIECES + i % 4 * 4];
#pragma unroll
    for (int m = 0; m < TILES; m++)
#pragma unroll
        for (int j = 0; j < STEPS / 2; j++) {
            uint4 even = loaded[m][0][j], odd = loaded[m][1][j];
            keys[m][2 * j] = {pinned(even.x), pinned(odd.x), pinned(even.y), pinned(odd.y)};
            keys[m][2 * j + 1] = {pinned(even.z), pinned(odd.z), pinned(even.w), pinned(odd.w)};
        }
}

__device__ void fetch(stage &to, const scores_job &job, int first, int end) {
    if (first < end) {
        auto *queries = static_cast<const uint4 *>(job.queries) + threadIdx.x;
#pragma unroll
        for (int r = 0; r < STAGE_ROWS; r++) {
            size_t row = min(first + r, end - 1);
            int head = threadIdx.x / PIECES, piece = threadIdx.x % PIECES ^ head % 2 * 4;
#pragma unroll
            for (int i = 0; i < INDEX_HEADS * PIECES; i += THREADS)
                copy_async(&to.queries[r][head + i / PIECES][piece],
                           queries + row * INDEX_HEADS * PIECES + i);
            if (threadIdx.x < INDEX_HEADS / 4)
                copy_async(&to.head_weights[r][4 * threadIdx.x],
                           job.head_weights + row * INDEX_HEADS + 4 * threadIdx.x);
        }
    }
    commit_copies();
}

/* The scores of pools 16t + 2g and the next. */
__device__ float2 score_row(const page_keys &keys, const stage &from, int r) {
    float scores[2 * TILES] = {};
#pragma unroll
    for (int head = 0; head < INDEX_HEADS; head += 8) {
        float matches[TILES][4] = {};
#pragma unroll
        for (int j = 0; j < STEPS / 2; j++) {
            uint4 b = from.queries[r][head + lane_g()][(4 * j + lane_t()) ^ lane_g() % 2 * 4];
#pragma unroll
            for (int m = 0; m < TILES; m++)
                mma(matches[m], keys[m][2 * j], b.x, b.y);
#pragma unroll
            for (int m = 0; m < TILES; m++)
                mma(matches[m], keys[m][2 * j + 1], b.z, b.w);
        }
        float2 weights =
            *reinterpret_cast<const float2 *>(&from.head_weights[r][head + 2 * lane_t()]);
#pragma unroll
        for (int i = 0; i < 4 * TILES; i++)
            scores[i / 2] =
                fmaf(i % 2 ? weights.y : weights.x, fmaxf(matches[i / 4][i % 4], 0), scores[i / 2]);
    }
    warp_deal_sums<4, 2 * TILES>(scores);
    return {scores[0] * SCORE_SCALE, scores[1] * SCORE_SCALE};
}

/* Rows [first, end) belong to the sequence in `slot`. */
__device__ void score_rows(const scores_job &job, int slot, int first, int end) {
    auto &stages = shared_as<stage[STAGES]>();
    pool_range range = job.ranges[end - 1];
    int offset = blockIdx.x * BLOCK_POOLS + warp_index() * PAGE_POOLS;
    if (int(blockIdx.x) * BLOCK_POOLS >= range.count)
        return;
    bool scoring = offset < range.count;
    size_t pool = paged_pool(&job.batch, slot, range.first + (scoring ? offset : 0));
    for (int s = 0; s < STAGES - 1; s++)
        fetch(stages[s], job, first + s * STAGE_ROWS, end);
    page_keys keys;
    load_page(keys, static_cast<const bf16 *>(job.pool_cache) + pool * INDEX_DIM);
    float *out = job.scores + offset + 16 * lane_t() + 2 * lane_g();
    for (int row = first, now = 0, spare = STAGES - 1; row < end; row += STAGE_ROWS) {
        await_copies<STAGES - 2>();
        __syncthreads();
        fetch(stages[spare], job, row + (STAGES - 1) * STAGE_ROWS, end);
        if (scoring) {
#pragma unroll
            for (int r = 0; r < STAGE_ROWS; r++) {
                float2 pair = score_row(keys, stages[now], r);
                if (row + r < end)
                    *reinterpret_cast<float2 *>(out + size_t(row + r) * job.stride) = pair;
            }
        }
        spare = now;
        now = now + 1 == STAGES ? 0 : now + 1;
    }
    __syncthreads();
}

__global__ __launch_bounds__(THREADS, 2) void score_pages(const __grid_constant__ scores_job job) {
    await_inputs();
    int row = blockIdx.y * job.block_rows, end = min(row + job.block_rows, job.rows);
    while (row < end) {
        const span &s = job.batch.spans[job.batch.places[job.first_row + row].span];
        int run_end = min(end, s.first_row + s.rows - job.first_row);
        score_rows(job, s.slot, row, run_end);
        row = run_end;
    }
}

} // namespace

void scores_cuda(device *gpu, const scores_args *args) {
    /* The more rows a block takes, the fewer times a page is loaded; but the GPU must be filled. */
    scores_job job = {*args, MAX_BLOCK_ROWS};
    int columns = ceil_div(job.stride, BLOCK_POOLS);
    while (job.block_rows > 2 * STAGE_ROWS &&
           columns * ceil_div(job.rows, job.block_rows) < 12 * gpu->multiprocessors)
        job.block_rows /= 2;
    launch(gpu, score_pages, dim3(columns, ceil_div(job.rows, job.block_rows)), THREADS, job,
           STAGES * sizeof(stage));
}
