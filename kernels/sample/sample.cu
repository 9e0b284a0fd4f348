/* A thread block a row, by the reference's method. A thread sums every THREADS-th group of four
 * tokens in order, and the threads' sums are added as a tree. */
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/reduce.cuh"

namespace {

constexpr int THREADS = 1024;

/* The noise spans less than this, so a token this far below the best cannot win. */
constexpr float HOPELESS = -32;

/* Calls visit(logit, token) for the thread's share of the first `count` tokens. */
template <class Visit>
__device__ void each_logit(const float *logits, int count, Visit visit) {
#pragma unroll 4
    for (int first = 4 * threadIdx.x; first < count; first += 4 * THREADS) {
        float4 group = *reinterpret_cast<const float4 *>(logits + first);
        float values[4] = {group.x, group.y, group.z, group.w};
#pragma unroll
        for (int i = 0; i < 4; i++)
            if (first + i < count)
                visit(values[i], first + i);
    }
}

__device__ float mass_above(const float *logits, int count, float floor, float top,
                            float temperature) {
    float mass = 0;
    each_logit(logits, count, [&](float logit, int) {
        if (logit > floor)
            mass += expf((logit - top) / temperature);
    });
    return block_reduce<THREADS>(mass);
}

__device__ int choose(const float *logits, int count, int greedy, const draw &d) {
    float temperature = d.sampling.temperature, top = logits[greedy], floor = -INFINITY;
    if (temperature == 0)
        return greedy;
    bool whole = d.sampling.top_p >= 1;
    float nucleus =
        whole ? 0 : d.sampling.top_p * mass_above(logits, count, floor, top, temperature);
    uint64_t key = noise_key(&d);
    for (;;) {
        uint64_t best = 0;
        each_logit(logits, count, [&](float logit, int token) {
            if (float lead = (logit - top) / temperature; logit > floor && lead > HOPELESS)
                best = max(best, choice_rank(lead + gumbel_noise(key, token), token));
        });
        int winner = choice_index(block_reduce<THREADS>(best, by_max{}));
        floor = logits[winner];
        if (floor == top || whole || mass_above(logits, count, floor, top, temperature) < nucleus)
            return winner;
    }
}

__global__ __launch_bounds__(THREADS) void sample_rows(sample_args args) {
    await_inputs();
    const float *logits = args.logits + size_t(blockIdx.x) * args.vocabulary;
    const draw d = args.draws[blockIdx.x];
    uint64_t best = 0;
    float top = -INFINITY;
    bool finite = true;
    each_logit(logits, args.vocabulary, [&](float logit, int token) {
        finite &= isfinite(logit);
        top = fmaxf(top, logit);
        if (token < args.candidates)
            best = max(best, choice_rank(logit, token));
    });
    int token = max(d.target, 0);
    float logprob = NAN;
    if (__syncthreads_and(finite)) {
        if (d.target == TOKEN_SAMPLED)
            token = choose(logits, args.candidates,
                           choice_index(block_reduce<THREADS>(best, by_max{})), d);
        top = block_reduce<THREADS>(top, by_max{});
        logprob =
            logits[token] - top - logf(mass_above(logits, args.vocabulary, -INFINITY, top, 1));
    }
    if (threadIdx.x == 0) {
        args.tokens[blockIdx.x] = token;
        args.logprobs[blockIdx.x] = logprob;
    }
}

} // namespace

void sample_cuda(device *gpu, const sample_args *args) {
    launch(gpu, sample_rows, args->rows, THREADS, *args);
}
