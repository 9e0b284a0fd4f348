/* A warp a row. Each round takes the best remaining expert, and lane r keeps round r's. */
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/reduce.cuh"

namespace {

constexpr int WARPS = 4;

/* The approximate sigmoid of vectors.cuh would reorder close experts. */
__device__ float exact_sigmoid(float x) {
    return 1 / (1 + expf(-x));
}

__global__ __launch_bounds__(WARPS *WARP) void route_rows(route_args args) {
    __shared__ uint64_t all_ranks[WARPS][MAX_EXPERTS]; /* 0 once picked */
    await_inputs();
    size_t row = blockIdx.x * WARPS + warp_index();
    if (row >= size_t(args.rows))
        return;
    const float *logits = args.logits + row * args.experts;
    uint64_t *ranks = all_ranks[warp_index()];
#pragma unroll 4
    for (int e = lane_index(); e < args.experts; e += WARP)
        ranks[e] = choice_rank(exact_sigmoid(logits[e]) + args.bias[e], e);

    int expert = INT32_MAX;
    for (int round = 0; round < args.picks; round++) {
        uint64_t best = 0;
#pragma unroll 4
        for (int e = lane_index(); e < args.experts; e += WARP)
            best = max(best, ranks[e]);
        uint32_t top = __reduce_max_sync(ALL_LANES, uint32_t(best >> 32));
        int winner =
            choice_index(__reduce_max_sync(ALL_LANES, best >> 32 == top ? uint32_t(best) : 0));
        if (winner % WARP == lane_index())
            ranks[winner] = 0;
        if (round == lane_index())
            expert = winner;
    }

    bool picked = lane_index() < args.picks;
    float weight = picked ? exact_sigmoid(logits[expert]) : 0, sum = warp_reduce(weight);
    int place = 0;
    for (int round = 0; round < args.picks; round++)
        place += __shfl_sync(ALL_LANES, expert, round) < expert;
    if (picked) {
        args.expert_ids[row * args.picks + place] = expert;
        args.weights[row * args.picks + place] =
            weight / (args.normalise ? sum + ROUTE_EPS : 1) * args.scale;
    }
}

} // namespace

void route_cuda(device *gpu, const route_args *args) {
    launch(gpu, route_rows, ceil_div(args->rows, WARPS), WARPS * WARP, *args);
}
