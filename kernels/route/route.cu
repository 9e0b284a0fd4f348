/* A warp a row, with its experts in registers: lane l has l, 32 + l and so on. Each round takes the
 * best that remains, and lane r keeps round r's. */
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/reduce.cuh"

namespace {

constexpr int WARPS = 4;

/* The approximate sigmoid of vectors.cuh would reorder close experts. */
__device__ float exact_sigmoid(float x) {
    return 1 / (1 + expf(-x));
}

template <int HELD>
__global__ __launch_bounds__(WARPS *WARP) void route_rows(route_args args) {
    float biases[HELD];
    auto expert_at = [](int i) { return i * WARP + lane_index(); };
#pragma unroll
    for (int i = 0; i < HELD; i++)
        biases[i] = args.bias[min(expert_at(i), args.experts - 1)];
    await_inputs();
    size_t row = blockIdx.x * WARPS + warp_index();
    if (row >= size_t(args.rows))
        return;
    const float *row_logits = args.logits + row * args.experts;
    float logits[HELD];
#pragma unroll
    for (int i = 0; i < HELD; i++)
        logits[i] = row_logits[min(expert_at(i), args.experts - 1)];
    /* Sums give no NaN with its sign set, so no key is 0 until it is picked. */
    uint32_t keys[HELD];
#pragma unroll
    for (int i = 0; i < HELD; i++)
        keys[i] = expert_at(i) < args.experts ? order_key(exact_sigmoid(logits[i]) + biases[i]) : 0;

    int expert = INT32_MAX;
    for (int round = 0; round < args.picks; round++) {
        uint32_t best = 0;
#pragma unroll
        for (int i = 0; i < HELD; i++)
            best = max(best, keys[i]);
        best = __reduce_max_sync(ALL_LANES, best);
        int winner = INT32_MAX;
#pragma unroll
        for (int i = 0; i < HELD; i++)
            winner = min(winner, keys[i] == best ? expert_at(i) : INT32_MAX);
        winner = __reduce_min_sync(ALL_LANES, winner);
#pragma unroll
        for (int i = 0; i < HELD; i++)
            keys[i] = expert_at(i) == winner ? 0 : keys[i];
        expert = round == lane_index() ? winner : expert;
    }

    bool picked = lane_index() < args.picks;
    float weight = picked ? exact_sigmoid(row_logits[expert]) : 0,
          sum = warp_reduce<MAX_EXPERTS_PER_TOKEN>(weight);
    int place = 0;
#pragma unroll
    for (int round = 0; round < MAX_EXPERTS_PER_TOKEN; round++)
        place += __shfl_sync(ALL_LANES, expert, round) < expert;
    if (picked) {
        args.expert_ids[row * args.picks + place] = expert;
        args.weights[row * args.picks + place] =
            weight / (args.normalise ? sum + ROUTE_EPS : 1) * args.scale;
    }
}

} // namespace

void route_cuda(device *gpu, const route_args *args) {
    launch(gpu, args->experts <= 9 * WARP ? route_rows<9> : route_rows<MAX_EXPERTS / WARP>,
           ceil_div(args->rows, WARPS), WARPS * WARP, *args);
}
