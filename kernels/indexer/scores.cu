/* Tiling: a warp keeps one page of index keys in registers, as four A operands, while the thread
 * block streams rows' queries past it through shared memory. An MMA's columns are two heads of
 * four rows.
 *
 * Order of sums: a match is one MMA chain over the key's width. The sum over heads is an MMA
 * chain too, four heads a step and ascending, since float32 arithmetic would take a quarter of
 * the tensor core's time. That chain's operands are float16: the matches after relu, and each
 * head weight as a rounded value and a remainder, in two columns that are zero for other rows. */
#include "kernels/device/cuda/launch.cuh"
#include "kernels/device/cuda/pipeline.cuh"

namespace {

constexpr int WARPS = 8, THREADS = WARPS * WARP, BLOCK_POOLS = WARPS * PAGE_POOLS;
constexpr int STAGES = 3, STAGE_ROWS = 4, MAX_BLOCK_ROWS = 512;
constexpr int TILES = PAGE_POOLS / 16, PIECES = INDEX_DIM / 8, STEPS = INDEX_DIM / 16;

constexpr float REMAINDER_SCALE = 2048; /* keeps it out of the subnormals */

struct scores_job : scores_args {
    int block_rows, multiprocessors;
};

struct stage {
    /* Odd heads swap each two groups of four pieces, against bank conflicts. */
    uint4 queries[STAGE_ROWS][INDEX_HEADS][PIECES];
    /* These are pairs of heads, by column of the sum, and then zeros. */
    uint32_t head_weights[2 * STAGE_ROWS + 1][INDEX_HEADS / 2 + 4];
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

/* Starts copying the queries, and gives the thread's pair of head weights, for store_weights().
 * Rows from `end` on are zeros. */
__device__ float2 fetch(stage &to, const scores_job &job, int first, int end) {
    auto *from = static_cast<const uint4 *>(job.queries) + size_t(first) * INDEX_HEADS * PIECES +
                 threadIdx.x;
    uint4 *place = to.queries[0][0] + (threadIdx.x ^ threadIdx.x / PIECES % 2 * 4);
#pragma unroll
    for (int at = 0; at < STAGE_ROWS * INDEX_HEADS * PIECES; at += THREADS)
        copy_async(place + at, from + at, first + at / (INDEX_HEADS * PIECES) < end);
    commit_copies();
    if (int(threadIdx.x) >= min(STAGE_ROWS, end - first) * INDEX_HEADS / 2)
        return {};
    return reinterpret_cast<const float2 *>(
        job.head_weights)[size_t(first) * INDEX_HEADS / 2 + threadIdx.x];
}

__device__ void store_weights(stage &to, float2 weights) {
    int r = threadIdx.x / (INDEX_HEADS / 2), pair = threadIdx.x % (INDEX_HEADS / 2);
    if (r > STAGE_ROWS)
        return;
    uint32_t rounded = pack_halves(weights.x, weights.y);
    to.head_weights[2 * r][pair] = rounded;
    if (r < STAGE_ROWS)
        to.head_weights[2 * r + 1][pair] =
            pack_halves((weights.x - f16_value(rounded)) * REMAINDER_SCALE,
                        (weights.y - f16_value(rounded >> 16)) * REMAINDER_SCALE);
}

__device__ uint32_t pack_relu(float low, float high) {
    uint32_t pair;
    asm("cvt.rn.relu.satfinite.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

/* Returns the scores of row t for the pools from 8g on. */
__device__ octet score_stage(const page_keys &keys, const stage &from) {
    const uint4 *queries = from.queries[lane_g() / 2][lane_g() % 2];
    const uint4 *halves[2] = {queries + (lane_t() ^ lane_g() % 2 * 4),
                              queries + (lane_t() ^ lane_g() % 2 * 4 ^ 4)};
    const uint32_t *weights =
        from.head_weights[lane_t() == lane_g() / 2 ? lane_g() : 2 * STAGE_ROWS];
    float sums[TILES][4] = {};
#pragma unroll 2
    for (int head = 0; head < INDEX_HEADS; head += 4) {
        float matches[2][TILES][4] = {};
#pragma unroll
        for (int at = 0; at < STEPS; at++) {
            int pair = at / (STEPS / 2), j = at % (STEPS / 2);
            uint4 b = halves[j % 2][(head + 2 * pair) * PIECES + j / 2 * 8];
#pragma unroll
            for (int m = 0; m < TILES; m++)
                mma(matches[pair][m], keys[m][2 * j], b.x, b.y);
#pragma unroll
            for (int m = 0; m < TILES; m++)
                mma(matches[pair][m], keys[m][2 * j + 1], b.z, b.w);
        }
        uint2 b = *reinterpret_cast<const uint2 *>(weights + head / 2);
#pragma unroll
        for (int m = 0; m < TILES; m++)
            mma_halves(sums[m], sums_as_operand<pack_relu>(matches[0][m], matches[1][m]), b.x, b.y);
    }
    octet scores;
#pragma unroll
    for (int i = 0; i < 8; i++)
        scores[i] = fmaf(sums[i / 2][i % 2 * 2 + 1], 1 / REMAINDER_SCALE, sums[i / 2][i % 2 * 2]) *
                    SCORE_SCALE;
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

/* A run is rows [first, end) of one sequence. */
struct row_run {
    const scores_job &job;
    int slot, first, end;
    pool_range range = job.ranges[end - 1];

    /* Returns NULL past the range. */
    __device__ const uint4 *page_at(int offset) const {
        if (offset >= range.count)
            return nullptr;
        return static_cast<const uint4 *>(job.index_key_cache) +
               size_t(paged_pool(&job.batch, slot, range.first + offset)) * PIECES;
    }

    __device__ void score(const page_keys &keys, const stage &from, int row, int offset) const {
        write_scores(job, score_stage(keys, from),
                     size_t(row + lane_t()) * job.stride + offset + 8 * lane_g(),
                     row + lane_t() < end);
    }
};

__device__ void prefetch_page(const uint4 *page) {
    if (page && lane_index() == 0)
        prefetch_to_l2(page, sizeof(uint4[PAGE_POOLS][PIECES]));
}

/* The two warps on a tensor core do their other work at different times, so that it stays busy. */
__device__ bool leads() {
    return uniform_warp_index() < WARPS / 2;
}

/* Many rows pass each of the block's pages. */
__device__ void score_prefill(const row_run &run) {
    auto &stages = shared_as<stage[STAGES]>();
    if (int(blockIdx.x) * BLOCK_POOLS >= run.range.count)
        return;
    int offset = blockIdx.x * BLOCK_POOLS + uniform_warp_index() * PAGE_POOLS;
    float2 weights[STAGES - 1];
#pragma unroll
    for (int s = 0; s < STAGES - 1; s++)
        weights[s] = fetch(stages[s], run.job, run.first + s * STAGE_ROWS, run.end);
    bool scoring = offset < run.range.count;
    page_keys keys;
    load_page(keys, run.page_at(scoring ? offset : 0));
#pragma unroll
    for (int s = 0; s < STAGES - 1; s++)
        store_weights(stages[s], weights[s]);
    /* Blocks start in waves, which would all wait for memory at once. */
    int next_wave = (blockIdx.x + run.job.multiprocessors) % gridDim.x - blockIdx.x;
    for (int row = run.first, now = 0, spare = STAGES - 1; row < run.end; row += STAGE_ROWS) {
        if ((run.end - row) / STAGE_ROWS == 3)
            prefetch_page(run.page_at(offset + next_wave * BLOCK_POOLS));
        await_copies<STAGES - 2>();
        __syncthreads();
        auto fetch_later = [&] {
            return fetch(stages[spare], run.job, row + (STAGES - 1) * STAGE_ROWS, run.end);
        };
        float2 later = leads() ? fetch_later() : float2{};
        if (scoring)
            run.score(keys, stages[now], row, offset);
        if (leads())
            store_weights(stages[spare], later);
        else
            fetch_later();
        spare = now;
        now = now + 1 == STAGES ? 0 : now + 1;
    }
    await_copies<0>();
}

/* The rows fit one stage and stay, and each warp goes from page to page. This block is number
 * `column` of the `columns` that share the rows. */
__device__ void score_decode(const row_run &run, int column, int columns) {
    stage &rows = shared_as<stage>();
    float2 weights = fetch(rows, run.job, run.first, run.end);
    int offset = (uniform_warp_index() * columns + column) * PAGE_POOLS,
        step = columns * BLOCK_POOLS;
    const uint4 *page = run.page_at(offset), *next = run.page_at(offset + step);
    page_keys keys;
    if (leads() && page)
        load_page(keys, page);
    else
        prefetch_page(page);
    store_weights(rows, weights);
    await_copies<0>();
    __syncthreads();
    for (bool loaded = leads(); page; offset += step, loaded = false) {
        const uint4 *after = run.page_at(offset + 2 * step);
        prefetch_page(next);
        if (!loaded)
            load_page(keys, page);
        run.score(keys, rows, run.first, offset);
        page = next;
        next = after;
    }
}

/* Calls score(run) for each sequence among `block_rows` rows from `row` on. */
template <class Score>
__device__ void each_run(const scores_job &job, int row, int block_rows, Score score) {
    int end = min(row + block_rows, job.rows);
    while (row < end) {
        row_place place = job.batch.places[job.first_row + row];
        const span &s = job.batch.spans[place.span];
        int run_end =
            job.batch.span_count == 1 ? end : min(end, s.first_row + s.rows - job.first_row);
        score(row_run{job, place.slot, row, run_end});
        row = run_end;
        __syncthreads();
    }
}

__global__ __launch_bounds__(THREADS,
                             1) void score_many_rows(const __grid_constant__ scores_job job) {
    await_inputs();
    each_run(job, blockIdx.y * job.block_rows, job.block_rows, score_prefill);
}

/* A group of blocks takes about one sequence's rows. The blocks work out their groups themselves,
 * so that one graph serves any number of sequences. */
__global__ __launch_bounds__(THREADS,
                             1) void score_few_rows(const __grid_constant__ scores_job job) {
    int spans = job.batch.span_count == 1 ? 1 : job.batch.places[job.batch.rows - 1].span + 1;
    int block_rows = min(ceil_div(job.batch.rows, spans), STAGE_ROWS);
    int pages = job.stride / PAGE_POOLS, most = gridDim.x / ceil_div(job.rows, block_rows);
    int columns = ceil_div(pages, ceil_div(pages, most));
    await_inputs();
    each_run(job, blockIdx.x / columns * block_rows, block_rows,
             [&](const row_run &run) { score_decode(run, blockIdx.x % columns, columns); });
}

/* The more rows a block takes, the fewer times a page is loaded, which costs about a stage; but
 * the last wave of blocks should be full. */
int best_block_rows(int all_rows, int columns, int multiprocessors) {
    auto cost = [&](int rows) {
        int blocks = ceil_div(all_rows, rows);
        return ceil_div(columns * blocks, multiprocessors) *
               (float(all_rows) / blocks + STAGE_ROWS);
    };
    int best = STAGE_ROWS;
    for (int rows = 2 * STAGE_ROWS; rows <= MAX_BLOCK_ROWS; rows += STAGE_ROWS)
        best = cost(rows) < cost(best) ? rows : best;
    return best;
}

} // namespace

void scores_cuda(device *gpu, const scores_args *args) {
    if (args->rows == 0)
        return;
    scores_job job = {*args, ceil_div(args->batch.rows, args->batch.span_count),
                      gpu->multiprocessors};
    if (job.block_rows <= STAGE_ROWS)
        return launch(gpu, score_few_rows,
                      max_i32(gpu->multiprocessors, ceil_div(job.rows, job.block_rows)), THREADS,
                      job, sizeof(stage));
    int columns = ceil_div(job.stride, BLOCK_POOLS);
    job.block_rows = best_block_rows(job.rows, columns, gpu->multiprocessors);
    launch(gpu, score_many_rows, dim3(columns, ceil_div(job.rows, job.block_rows)), THREADS, job,
           STAGES * sizeof(stage));
}
