/* This is a stable counting sort. A thread block places THREADS picks, each after those of lower
 * experts, of earlier blocks, of earlier warps, and of lower lanes. With a few picks, each block
 * counts them all for itself. Many picks are first counted in slices, and a block then counts
 * only its own slice. */
#include "kernels/device/cuda/launch.cuh"
#include "kernels/device/cuda/reduce.cuh"
#include "kernels/device/cuda/vectors.cuh"
#include "kernels/moe/small_sort.cuh"

namespace {

constexpr int THREADS = MAX_EXPERTS; /* a thread an expert, while counts are scanned */

constexpr int MOST_IN_ONE_SLICE = 32768;

struct sort_job : releasing<sort_args> {
    device_fault *fault;
    int slices, slice_picks;
};

__device__ int expert_of(const sort_job &job, int pick) {
    int id = job.expert_ids[pick];
    return uint32_t(id) < uint32_t(job.experts) ? id : 0;
}

/* This does what __match_any_sync does, which is slow when most lanes differ. */
__device__ unsigned lanes_with(int expert) {
    unsigned peers = ALL_LANES;
#pragma unroll
    for (int bit = 1; bit <= MAX_EXPERTS; bit *= 2) {
        unsigned set = __ballot_sync(ALL_LANES, expert & bit);
        peers &= expert & bit ? set : ~set;
    }
    return peers;
}

/* Returns the sum of the first `warps` of an expert's counts. */
__device__ int sum_warps(const uint8_t *counts, int warps) {
    uint4 halves[2] = {load16(counts), load16(counts + 16)};
    unsigned sum = 0;
#pragma unroll
    for (int word = 0; word < 8; word++)
        sum = __dp4a((&halves[word / 4].x)[word % 4],
                     __funnelshift_lc(0x01010101, 0, max(8 * (warps - 4 * word), 0)), sum);
    return int(sum);
}

__device__ void write_tiles(const sort_args &args, int expert, int first, int count) {
    int tile_rows = args.tile_rows;
    prefix tiles = block_prefix<THREADS>(ceil_div(count, tile_rows));
    expert_tile *tile = args.tiles + tiles.before;
    for (int done = 0, rows = even_tile_rows(count, tile_rows); done < count; done += rows)
        *tile++ = {expert, first + done, min(rows, count - done)};
    int all = expert_tile_count(args.picks, args.experts, tile_rows);
    for (int unused = tiles.total + threadIdx.x; unused < all; unused += THREADS)
        args.tiles[unused] = {};
}

template <class Visit>
__device__ void each_in_slice(const sort_job &job, int slice, Visit visit) {
    int end = min((slice + 1) * job.slice_picks, job.picks);
#pragma unroll 8
    for (int pick = slice * job.slice_picks + threadIdx.x; pick < end; pick += THREADS)
        visit(pick, expert_of(job, pick));
}

__global__ __launch_bounds__(THREADS) void count_slices(sort_job job) {
    __shared__ int counts[MAX_EXPERTS];
    counts[threadIdx.x] = 0;
    await_inputs();
    __syncthreads();
    each_in_slice(job, blockIdx.x, [&](int, int expert) { atomicAdd(&counts[expert], 1); });
    __syncthreads();
    job.workspace[blockIdx.x * MAX_EXPERTS + threadIdx.x] = counts[threadIdx.x];
}

__device__ void add_other_slices(const sort_job &job, int mine, int *earlier, int *rest) {
    int lanes = THREADS / job.experts, expert = threadIdx.x % job.experts, before = 0, after = 0;
    if (job.slices == 1 || int(threadIdx.x) / job.experts >= lanes)
        return;
#pragma unroll 8
    for (int slice = threadIdx.x / job.experts; slice < job.slices; slice += lanes) {
        int count = job.workspace[slice * MAX_EXPERTS + expert];
        before += slice < mine ? count : 0;
        after += slice > mine ? count : 0;
    }
    atomicAdd(&earlier[expert], before);
    atomicAdd(&rest[expert], after);
}

__global__ __launch_bounds__(THREADS, RESIDENT_THREADS / THREADS) void sort_picks(sort_job args) {
    __shared__ int earlier[MAX_EXPERTS], rest[MAX_EXPERTS];
    __shared__ alignas(16) uint8_t in_warp[MAX_EXPERTS][THREADS / WARP];
    __shared__ short2 in_order[THREADS]; /* expert and thread */
    int thread = threadIdx.x, first_pick = blockIdx.x * THREADS, pick = first_pick + thread;
    earlier[thread] = rest[thread] = 0;
    reinterpret_cast<uint4 *>(in_warp)[thread] = {};
    reinterpret_cast<uint4 *>(in_warp)[THREADS + thread] = {};
    await_inputs();
    __syncthreads();

    int slice = first_pick / args.slice_picks;
    add_other_slices(args, slice, earlier, rest);
    each_in_slice(args, slice, [&](int other, int expert) {
        atomicAdd((other < first_pick ? earlier : rest) + expert, 1);
    });
    int expert = pick < args.picks ? expert_of(args, pick) : -1;
    if (expert == 0 && args.expert_ids[pick] != 0)
        *args.fault = FAULT_EXPERT_ID;
    unsigned peers = lanes_with(expert);
    int place = __popc(peers & lanes_below());
    if (expert >= 0 && place == 0)
        in_warp[expert][warp_index()] = __popc(peers);
    __syncthreads();

    int count = earlier[thread] + rest[thread], first = block_prefix<THREADS>(count).before;
    int first_here = block_prefix<THREADS>(sum_warps(in_warp[thread], THREADS / WARP)).before;
    earlier[thread] += first - first_here;
    rest[thread] = first_here;
    if (blockIdx.x == 0)
        write_tiles(args, thread, first, count);
    __syncthreads();

    /* The block's picks are put in order first, so that neighbouring threads write neighbouring
     * places. */
    if (expert >= 0) {
        place += rest[expert] + sum_warps(in_warp[expert], warp_index());
        args.places[pick] = earlier[expert] + place;
        in_order[place] = {short(expert), short(thread)};
    }
    __syncthreads();
    if (expert >= 0)
        args.order[earlier[in_order[thread].x] + thread] = first_pick + in_order[thread].y;
}

__global__ __launch_bounds__(FEW_PICKS) void sort_in_block(sort_job job) {
    int pick = threadIdx.x;
    await_inputs(job.releases_early);
    int expert = pick < job.picks ? expert_of(job, pick) : MAX_EXPERTS;
    if (expert == 0 && job.expert_ids[pick] != 0)
        *job.fault = FAULT_EXPERT_ID;
    sort_few(job, expert);
}

} // namespace

void sort_cuda(device *gpu, const sort_args *args) {
    sort_job job = {{*args, gpu->launch_order.releases_early}, gpu->fault, 1, MOST_IN_ONE_SLICE};
    if (job.picks <= FEW_PICKS)
        return launch(gpu, sort_in_block, job.picks > 0, FEW_PICKS, job);
    if (job.picks > MOST_IN_ONE_SLICE) {
        job.slice_picks = THREADS * ceil_div(job.picks, THREADS * SORT_SLICES);
        job.slices = ceil_div(job.picks, job.slice_picks);
        launch(gpu, count_slices, job.slices, THREADS, job);
    }
    launch(gpu, sort_picks, ceil_div(job.picks, THREADS), THREADS, job);
}
