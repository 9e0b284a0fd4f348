/* A warp keeps one page of pool keys in registers, as four A operands, while the thread block
 * streams rows' queries past it through shared memory. An MMA's columns are two heads of four rows,
 * so a lane adds one row's heads in ascending order, for eight neighbouring pools. */
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/pipeline.cuh"

namespace {

constexpr int WARPS = 8, THREADS = WARPS * WARP, BLOCK_POOLS = WARPS * PAGE_POOLS;
constexpr int STAGES = 3, STAGE_ROWS = 4, MAX_BLOCK_ROWS = 256;
constexpr int TILES = PAGE_POOLS / 16, PIECES = INDEX_DIM / 8, STEPS = INDEX_DIM / 16;

struct scores_job : scores_args {
    int block_rows, multiprocessors;
};

struct stage {
    /* Odd heads swap each two groups of four pieces, against bank conflicts. */
    uint4 queries[STAGE_ROWS][INDEX_HEADS][PIECES];
    float head_weights[STAGE_ROWS][INDEX_HEADS + 4];
};

using page_keys = uint4[TILES][STEPS];

/* Lane 4g + t takes pieces t, 4 + t, ... of pools 8g to 8g + 7. */
__device__ void load_page(page_keys &keys, const uint4 *page) {
    const uint4 *mine = page + 2 * TILES * lane_g() * PIECES + lane_t();
    uint4 loaded[TILES][2][STEPS / 2];
#pragma unroll
    for (int i = 0; i < TILES * STEPS; i++)
        loaded[i / 8][i / 4 % 2][i % 4] = mine[4 * i];
#pragma unroll
    for (int m = 0; m < TILES; m++)
#pragma unroll
        for (int j = 0; j < STEPS / 2; j++) {
            uint4 even = loaded[m][0][j], odd = loaded[m][1][j];
            keys[m][2 * j] = {kept(even.x), kept(odd.x), kept(even.y), kept(odd.y)};
            keys[m][2 * j + 1] = {kept(even.z), kept(odd.z), kept(even.w), kept(odd.w)};
        }
}

/* Rows from `end` on are left as they are. */
__device__ void fetch(stage &to, const scores_job &job, int first, int end) {
    auto *from = static_cast<const uint4 *>(job.queries) + size_t(first) * INDEX_HEADS * PIECES +
                 threadIdx.x;
    uint4 *place = to.queries[0][0] + (threadIdx.x ^ threadIdx.x / PIECES % 2 * 4);
#pragma unroll
    for (int at = 0; at < STAGE_ROWS * INDEX_HEADS * PIECES; at += THREADS)
        copy_async_if(first + at / (INDEX_HEADS * PIECES) < end, place + at, from + at);
    int r = threadIdx.x / (INDEX_HEADS / 4);
    copy_async_if(r < min(STAGE_ROWS, end - first),
                  &to.head_weights[r % STAGE_ROWS][4 * threadIdx.x % INDEX_HEADS],
                  job.head_weights + size_t(first) * INDEX_HEADS + 4 * threadIdx.x);
    commit_copies();
}

/* The scores of row t and pools 8g on. */
__device__ octet score_stage(const page_keys &keys, const stage &from) {
    octet scores = {};
    const uint4 *queries = from.queries[lane_g() / 2][lane_g() % 2];
    const uint4 *halves[2] = {queries + (lane_t() ^ lane_g() % 2 * 4),
                              queries + (lane_t() ^ lane_g() % 2 * 4 ^ 4)};
#pragma unroll 4
    for (int head = 0; head < INDEX_HEADS; head += 2) {
        float matches[TILES][4] = {};
#pragma unroll
        for (int j = 0; j < STEPS / 2; j++) {
            uint4 b = halves[j % 2][head * PIECES + j / 2 * 8];
#pragma unroll
            for (int m = 0; m < TILES; m++)
                mma(matches[m], keys[m][2 * j], b.x, b.y);
#pragma unroll
            for (int m = 0; m < TILES; m++)
                mma(matches[m], keys[m][2 * j + 1], b.z, b.w);
        }
        float2 weights = *reinterpret_cast<const float2 *>(&from.head_weights[lane_t()][head]);
#pragma unroll
        for (int i = 0; i < 4 * TILES; i++)
            scores[i / 2] =
                fmaf(i % 2 ? weights.y : weights.x, fmaxf(matches[i / 4][i % 4], 0), scores[i / 2]);
    }
#pragma unroll
    for (int i = 0; i < 8; i++)
        scores[i] *= SCORE_SCALE;
    return scores;
}

__device__ float max_or_nan(float a, float b) {
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
}

__device__ void write_scores(const scores_job &job, const octet &scores, size_t at, bool real) {
    static_assert(PEAK_POOLS == 16);
    float peak = scores[0];
#pragma unroll
    for (int i = 1; i < 8; i++)
        peak = max_or_nan(peak, scores[i]);
    peak = max_or_nan(peak, __shfl_xor_sync(ALL_LANES, peak, 4));
    if (real)
        store_octet(job.scores + at, scores);
    if (real && job.peaks && lane_g() % 2 == 0)
        job.peaks[at / PEAK_POOLS] = peak;
}

/* Rows [first, end) belong to the sequence in `slot`. */
__device__ void score_rows(const scores_job &job, int slot, int first, int end) {
    auto &stages = shared_as<stage[STAGES]>();
    pool_range range = job.ranges[end - 1];
    if (int(blockIdx.x) * BLOCK_POOLS >= range.count)
        return;
    auto page_at = [&](int offset) {
        return static_cast<const uint4 *>(job.pool_cache) +
               size_t(paged_pool(&job.batch, slot, range.first + offset)) * PIECES;
    };
    int offset = blockIdx.x * BLOCK_POOLS + uniform_warp_index() * PAGE_POOLS;
    int next_offset =
        offset + job.multiprocessors * BLOCK_POOLS; /* of the block after this one here */
    bool scoring = offset < range.count;
    const uint4 *page = page_at(scoring ? offset : 0);
    const uint4 *next_page =
        next_offset < range.count && lane_index() == 0 ? page_at(next_offset) : nullptr;
    for (int s = 0; s < STAGES - 1; s++)
        fetch(stages[s], job, first + s * STAGE_ROWS, end);
    page_keys keys;
    load_page(keys, page);
    for (int row = first, now = 0, spare = STAGES - 1; row < end; row += STAGE_ROWS) {
        if (next_page && row + STAGE_ROWS >= end)
            prefetch_to_l2(next_page, sizeof(uint4[PAGE_POOLS][PIECES]));
        await_copies<STAGES - 2>();
        __syncthreads();
        fetch(stages[spare], job, row + (STAGES - 1) * STAGE_ROWS, end);
        if (scoring)
            write_scores(job, score_stage(keys, stages[now]),
                         size_t(row + lane_t()) * job.stride + offset + 8 * lane_g(),
                         row + lane_t() < end);
        spare = now;
        now = now + 1 == STAGES ? 0 : now + 1;
    }
    __syncthreads();
}

__global__ __launch_bounds__(THREADS, 1) void score_pages(const __grid_constant__ scores_job job) {
    await_inputs();
    int row = blockIdx.y * job.block_rows, end = min(row + job.block_rows, job.rows);
    while (row < end) {
        const span &s = job.batch.spans[job.batch.places[job.first_row + row].span];
        int run_end = min(end, s.first_row + s.rows - job.first_row);
        score_rows(job, s.slot, row, run_end);
        row = run_end;
    }
}

/* The more rows a block takes, the fewer times a page is loaded, which costs about a stage; but the
 * last wave of blocks should be full. Windows of several sequences take a block each. */
int best_block_rows(const scores_job &job, int columns) {
    if (job.batch.rows <= STAGE_ROWS * job.batch.span_count)
        return ceil_div(job.batch.rows, max_i32(job.batch.span_count, 1));
    auto cost = [&](int rows) {
        return ceil_div(columns * ceil_div(job.rows, rows), job.multiprocessors) *
               (rows + STAGE_ROWS);
    };
    int best = STAGE_ROWS;
    for (int rows = 2 * STAGE_ROWS; rows <= MAX_BLOCK_ROWS; rows += STAGE_ROWS)
        best = cost(rows) < cost(best) ? rows : best;
    return best;
}

} // namespace

void scores_cuda(device *gpu, const scores_args *args) {
    scores_job job = {*args, 0, gpu->multiprocessors};
    int columns = ceil_div(job.stride, BLOCK_POOLS);
    job.block_rows = max_i32(best_block_rows(job, columns), 1);
    launch(gpu, score_pages, dim3(columns, ceil_div(job.rows, job.block_rows)), THREADS, job,
           STAGES * sizeof(stage));
}
