/* A counting sort in one launch. Each thread block counts all the picks for itself, and places
 * THREADS of them: after those of lower experts, of earlier blocks, of earlier warps, and of lower
 * lanes. */
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/reduce.cuh"

namespace {

constexpr int THREADS = MAX_EXPERTS; /* a thread an expert, while counts are scanned */

struct sort_job : sort_args {
    device_fault *fault;
};

__device__ int expert_of(const sort_job &job, int pick) {
    int id = job.expert_ids[pick];
    return uint32_t(id) < uint32_t(job.experts) ? id : 0;
}

__device__ void write_tiles(const sort_args &args, int expert, int first, int count) {
    int tile_rows = expert_tile_rows(args.picks, args.experts);
    prefix tiles = block_prefix<THREADS>(ceil_div(count, tile_rows));
    expert_tile *tile = args.tiles + tiles.before;
    for (int done = 0; done < count; done += tile_rows)
        *tile++ = {expert, first + done, min(tile_rows, count - done)};
    int all = expert_tile_count(args.picks, args.experts);
    for (int unused = tiles.total + threadIdx.x; unused < all; unused += THREADS)
        args.tiles[unused] = {};
}

__global__ __launch_bounds__(THREADS) void sort_picks(sort_job args) {
    __shared__ int earlier[MAX_EXPERTS], rest[MAX_EXPERTS];
    __shared__ alignas(16) uint8_t in_warp[MAX_EXPERTS][THREADS / WARP];
    int thread = threadIdx.x, first_pick = blockIdx.x * THREADS, pick = first_pick + thread;
    earlier[thread] = rest[thread] = 0;
    reinterpret_cast<uint4 *>(in_warp)[thread] = {};
    reinterpret_cast<uint4 *>(in_warp)[THREADS + thread] = {};
    await_inputs();
    __syncthreads();

#pragma unroll 8
    for (int other = thread; other < args.picks; other += THREADS)
        atomicAdd((other < first_pick ? earlier : rest) + expert_of(args, other), 1);
    int expert = pick < args.picks ? expert_of(args, pick) : -1;
    if (expert == 0 && args.expert_ids[pick] != 0)
        *args.fault = FAULT_EXPERT_ID;
    unsigned peers = __match_any_sync(ALL_LANES, expert);
    int place = __popc(peers & lanes_below());
    if (expert >= 0 && place == 0)
        in_warp[expert][warp_index()] = __popc(peers);
    __syncthreads();

    int count = earlier[thread] + rest[thread], first = block_prefix<THREADS>(count).before;
    earlier[thread] += first;
    if (blockIdx.x == 0)
        write_tiles(args, thread, first, count);
    __syncthreads();

    if (expert < 0)
        return;
    for (int warp = 0; warp < warp_index(); warp++)
        place += in_warp[expert][warp];
    args.order[earlier[expert] + place] = pick;
    args.places[pick] = earlier[expert] + place;
}

} // namespace

void sort_cuda(device *gpu, const sort_args *args) {
    launch(gpu, sort_picks, ceil_div(args->picks, THREADS), THREADS, sort_job{*args, gpu->fault});
}
