/* This kernel chooses among at most MAX_CANDIDATES entries, which a thread block holds in
 * registers: a merge, a short row, or one slice of a long row. When there are too few long rows
 * to fill the GPU, and no peaks to go by, they are cut into such slices, whose choices are
 * merged. Nothing is summed, so the cut cannot change a choice. */
#include "kernels/device/cuda/pipeline.cuh"
#include "kernels/indexer/cutoff.cuh"
#include "kernels/rowwise/pieces.cuh"

namespace {

struct contest_job {
    const float *scores;
    const pool_range *ranges;
    chosen out; /* [rows][slices][k] */
    int stride, slice_size, k;
    gathered candidates; /* if there are no scores */
    uint64_t digest_key;
};

/* A warp holds ITEMS * 32 consecutive entries, item i of lane l being number 32 i + l. With
 * GATHERED they are candidates in the shards of a gather, whose code would slow the others. */
template <int ITEMS, bool GATHERED>
struct entrants {
    uint32_t keys[ITEMS];
    int pools[ITEMS]; /* negative where there is no entry */

    __device__ explicit entrants(const contest_job &job) {
        size_t row = blockIdx.x;
        int mine = warp_index() * ITEMS * WARP + lane_index();
        if (GATHERED) {
            take_candidates(job.stride - mine, [&](int offset) {
                return reinterpret_cast<const int2 *>(
                    gathered_at(&job.candidates, row, (mine + offset) * sizeof(candidate)));
            });
            return;
        }
        if (!job.scores) {
            auto *first =
                kept(static_cast<const int2 *>(job.candidates.shards[0]) + row * job.stride + mine);
            take_candidates(job.stride - mine, [&](int offset) { return first + offset; });
            return;
        }
        /* The scores are read up to the stride, so that they need not wait for the range. */
        int first = blockIdx.y * job.slice_size + mine;
        int left = min(job.slice_size - mine, job.stride - first);
        const float *scores = kept(job.scores + row * job.stride + first);
        pool_range range = job.ranges[row];
#pragma unroll
        for (int i = 0; i < ITEMS; i++) {
            keys[i] = order_key(i * WARP < left ? __ldcg(scores + i * WARP) : 0);
            pools[i] = i * WARP < min(left, range.count - first) ? range.first + first + i * WARP
                                                                 : NO_POOL;
        }
    }

    /* Both `left` and the offsets count from the lane's first entry. */
    template <class Find>
    __device__ void take_candidates(int left, Find find) {
#pragma unroll
        for (int i = 0; i < ITEMS; i++) {
            int2 entry = i * WARP < left ? __ldcg(find(i * WARP)) : int2{NO_POOL, 0};
            pools[i] = entry.x;
            keys[i] = order_key(__int_as_float(entry.y));
        }
    }
};

template <int THREADS, int ITEMS, bool GATHERED>
__global__
__launch_bounds__(THREADS) void choose_in_registers(const __grid_constant__ contest_job job) {
    __shared__ histogram counts;
    clear<THREADS>(counts);
    __syncthreads();
    await_inputs();
    const entrants<ITEMS, GATHERED> mine(job);
    cutoff cut = find_cutoff<THREADS, uint32_t>(counts, job.k, [&](auto visit) {
#pragma unroll
        for (int i = 0; i < ITEMS; i++)
            if (mine.pools[i] >= 0)
                visit(mine.keys[i]);
    });

    /* Entries above the cutoff count in the low half, and those at it in the high half. */
    int tally = 0;
#pragma unroll
    for (int i = 0; i < ITEMS; i++)
        if (mine.pools[i] >= 0 && mine.keys[i] >= cut.least)
            tally += mine.keys[i] > cut.least ? 1 : 1 << 16;
    prefix earlier = block_prefix<THREADS>(tally);
    int before = __shfl_sync(ALL_LANES, earlier.before, 0);
    int above = before & 0xFFFF, equal = before >> 16;
    size_t origin = kept((size_t(blockIdx.x) * gridDim.y + blockIdx.y) * job.k);
#pragma unroll
    for (int i = 0; i < ITEMS; i++) {
        bool is_above = mine.pools[i] >= 0 && mine.keys[i] > cut.least;
        bool is_equal = mine.pools[i] >= 0 && mine.keys[i] == cut.least;
        unsigned aboves = __ballot_sync(ALL_LANES, is_above);
        unsigned equals = __ballot_sync(ALL_LANES, is_equal);
        int equal_before = equal;
        if (equals != 0) {
            equal_before += __popc(equals & lanes_below());
            equal += __popc(equals);
        }
        if (is_above || (is_equal && equal_before < cut.equal))
            write_chosen(&job.out,
                         origin + unsigned(above + __popc(aboves & lanes_below()) +
                                           min(equal_before, cut.equal)),
                         mine.pools[i], key_score(mine.keys[i]));
        above += __popc(aboves);
    }
    int written = (earlier.total & 0xFFFF) + min(earlier.total >> 16, cut.equal);
    for (int at = written + threadIdx.x; at < job.k; at += THREADS)
        write_chosen(&job.out, origin + at, NO_POOL, 0);
    if (GATHERED)
        digest_together(job.candidates, job.digest_key, {int(blockIdx.x), 1}, warp_index(),
                        THREADS / WARP);
}

template <bool GATHERED = false>
void launch_contests(device *gpu, const contest_job &job, int rows, int slices) {
    dim3 grid(rows, slices);
    if (job.slice_size <= 2048)
        launch(gpu, choose_in_registers<512, 4, GATHERED>, grid, 512, job);
    else if (job.slice_size <= 8192)
        launch(gpu, choose_in_registers<1024, 8, GATHERED>, grid, 1024, job);
    else
        launch(gpu, choose_in_registers<1024, MAX_CANDIDATES / 1024, GATHERED>, grid, 1024, job);
}

/* Returns the smallest slice whose choices one merge can take, or 0 if no size will do. */
int wide_slice_size(const select_args &args) {
    for (int size = MAX_CANDIDATES / 2; size <= MAX_CANDIDATES; size *= 2)
        if (args.rows <= WIDE_SELECT_ROWS && ceil_div(args.stride, size) * args.k <= MAX_CANDIDATES)
            return size;
    return 0;
}

} // namespace

void merge_cuda(device *gpu, const merge_args *args) {
    contest_job job = {.out = args->chosen,
                       .stride = merge_count(args),
                       .slice_size = merge_count(args),
                       .k = args->k,
                       .candidates = args->candidates,
                       .digest_key = digest_key(&args->candidates)};
    if (args->candidates.ranks > 1 || args->candidates.digest)
        launch_contests<true>(gpu, job, args->rows, 1);
    else
        launch_contests(gpu, job, args->rows, 1);
}

void select_cuda(device *gpu, const select_args *args) {
    contest_job job = {args->scores, args->ranges, args->chosen,
                       args->stride, args->stride, args->k};
    if (args->stride <= MAX_CANDIDATES)
        return launch_contests(gpu, job, args->rows, 1);
    job.slice_size = wide_slice_size(*args);
    if (job.slice_size == 0 || peaks_help(*args))
        return select_streaming(gpu, *args);
    int slices = ceil_div(args->stride, job.slice_size);
    job.out = {.candidates = args->workspace};
    launch_contests(gpu, job, args->rows, slices);
    merge_args merge = {one_shard(args->workspace, sizeof(candidate) * slices * args->k),
                        args->chosen, args->rows, args->k};
    merge_cuda(gpu, &merge);
}
