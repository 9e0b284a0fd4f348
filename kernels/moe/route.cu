/* A warp takes a row, with HELD consecutive experts in each lane's registers. Each round takes
 * the best that remains, and the picked sigmoids are added as a tree in that order. If the rows
 * fit one thread block, that block sorts their picks too. */
#include "kernels/device/cuda/launch.cuh"
#include "kernels/moe/small_sort.cuh"

namespace {

constexpr int WARPS = FEW_PICKS / WARP;

/* The approximate sigmoid of vectors.cuh would reorder close experts. */
__device__ float exact_sigmoid(float x) {
    return 1 / (1 + expf(-x));
}

/* This waits for the kernel before. `ids` gets a copy of the block's picks. */
template <int HELD>
__device__ void route_row(const releasing<route_args> &args, int *ids) {
    __shared__ float all_shares[WARPS][HELD * WARP];
    __shared__ int winners[WARPS][MAX_EXPERTS_PER_TOKEN];
    float biases[HELD];
    auto expert_at = [](int i) { return HELD * lane_index() + i; };
#pragma unroll
    for (int i = 0; i < HELD; i++)
        biases[i] = args.bias[min(expert_at(i), args.experts - 1)];
    await_inputs(args.releases_early);
    size_t row = blockIdx.x * WARPS + warp_index();
    if (row >= size_t(args.rows))
        return;
    const float *row_logits = args.logits + row * args.experts;
    float shares[HELD];
#pragma unroll
    for (int i = 0; i < HELD; i++)
        shares[i] = row_logits[min(expert_at(i), args.experts - 1)];
    /* Sums give no NaN with its sign set, so no key is 0 until it is picked. */
    uint32_t keys[HELD];
#pragma unroll
    for (int i = 0; i < HELD; i++) {
        shares[i] = exact_sigmoid(shares[i]);
        keys[i] = expert_at(i) < args.experts ? order_key(shares[i] + biases[i]) : 0;
        all_shares[warp_index()][expert_at(i)] = shares[i];
    }

    for (int round = 0; round < args.picks; round++) {
        uint32_t best = 0;
#pragma unroll
        for (int i = 0; i < HELD; i++)
            best = max(best, keys[i]);
        unsigned holders = __ballot_sync(ALL_LANES, best == __reduce_max_sync(ALL_LANES, best));
        int first = 0;
#pragma unroll
        for (int i = HELD - 1; i >= 0; i--)
            first = keys[i] == best ? i : first;
        bool wins = (holders & -holders) >> lane_index() & 1;
#pragma unroll
        for (int i = 0; i < HELD; i++)
            keys[i] = wins && i == first ? 0 : keys[i];
        if (wins)
            winners[warp_index()][round] = expert_at(first);
    }
    __syncwarp();

    bool picked = lane_index() < args.picks;
    int expert = picked ? winners[warp_index()][lane_index()] : INT32_MAX;
    float weight = picked ? all_shares[warp_index()][expert] : 0,
          sum = warp_reduce<MAX_EXPERTS_PER_TOKEN>(weight);
    int place = 0;
#pragma unroll
    for (int round = 0; round < MAX_EXPERTS_PER_TOKEN; round++)
        place += __shfl_sync(ALL_LANES, expert, round) < expert;
    if (picked) {
        args.expert_ids[row * args.picks + place] = ids[warp_index() * args.picks + place] = expert;
        args.weights[row * args.picks + place] =
            weight / (args.normalise ? sum + ROUTE_EPS : 1) * args.scale;
    }
}

template <int HELD>
__global__
__launch_bounds__(WARPS *WARP) void route_rows(const __grid_constant__ releasing<route_args> job) {
    __shared__ int ids[WARPS * MAX_EXPERTS_PER_TOKEN];
    route_row<HELD>(job, ids);
    if (job.sort.picks == 0)
        return;
    __syncthreads();
    sort_few(job.sort, int(threadIdx.x) < job.sort.picks ? ids[threadIdx.x] : MAX_EXPERTS);
}

} // namespace

void route_cuda(device *gpu, const route_args *args) {
    releasing<route_args> job = {*args, gpu->launch_order.releases_early};
    if (args->rows > WARPS)
        job.sort.picks = 0;
    launch(gpu, args->experts <= 9 * WARP ? route_rows<9> : route_rows<MAX_EXPERTS / WARP>,
           ceil_div(args->rows, WARPS), WARPS * WARP, job);
    if (args->rows > WARPS)
        sort_cuda(gpu, &args->sort);
}
