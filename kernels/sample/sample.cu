/* Tiling: a thread block takes a row, by the method of sample_cpu.c. Further blocks digest the
 * logits meanwhile.
 *
 * Order of sums: a thread sums every THREADS-th group of four tokens in order, and the threads'
 * sums are added as a tree. */
#include "kernels/device/cuda/launch.cuh"
#include "kernels/indexer/cutoff.cuh"
#include "kernels/rowwise/pieces.cuh"

namespace {

constexpr int THREADS = 1024, WARPS = THREADS / WARP, DIGEST_BLOCKS_A_ROW = 4;

/* The noise spans less than this, so a token this far below the best cannot win. */
constexpr float HOPELESS = -32;

struct sample_job : sample_args {
    gathered rewritten; /* This describes the workspace. */
    uint64_t digest_key;
};

__device__ float logit_at(const gathered &logits, int token) {
    return *reinterpret_cast<const float *>(
        gathered_at(&logits, blockIdx.x, token * sizeof(float)));
}

/* Calls visit(four logits, the first one's token) for the thread's share of the first `count`
 * tokens of the block's row. The last group may reach past them. */
template <class Visit>
__device__ void each_group(const gathered &logits, int count, Visit visit) {
    int first = 4 * threadIdx.x;
#pragma unroll 1
    for (int rank = 0; rank < logits.ranks; rank++) {
        int start = logits.bounds[rank] / sizeof(float),
            end = logits.bounds[rank + 1] / sizeof(float);
        auto *origin = static_cast<const float *>(logits.shards[rank]) +
                       (ptrdiff_t(blockIdx.x) * (end - start) - start);
#pragma unroll 4
        for (end = min(end, count); first < end; first += 4 * THREADS)
            visit(*reinterpret_cast<const float4 *>(origin + first), first);
    }
}

/* Calls visit(logit, token) for the same share. */
template <class Visit>
__device__ void each_logit(const gathered &logits, int count, Visit visit) {
    each_group(logits, count, [&](float4 group, int first) {
        float values[4] = {group.x, group.y, group.z, group.w};
#pragma unroll
        for (int i = 0; i < 4; i++)
            if (first + i < count)
                visit(values[i], first + i);
    });
}

/* Returns the least rank among the k best, or 0 if there are no more than k. */
__device__ uint64_t top_k_cutoff(const gathered &logits, int count, int k) {
    __shared__ histogram counts;
    __syncthreads();
    clear<THREADS>(counts);
    __syncthreads();
    return find_cutoff<THREADS, uint64_t>(
               counts, k,
               [&](auto visit) {
                   each_logit(logits, count,
                              [&](float logit, int token) { visit(choice_rank(logit, token)); });
               })
        .least;
}

__device__ float mass_above(const gathered &logits, int count, uint64_t least, float floor,
                            float top, float temperature) {
    float mass = 0;
    each_logit(logits, count, [&](float logit, int token) {
        if (logit > floor && choice_rank(logit, token) >= least)
            mass += expf((logit - top) / temperature);
    });
    return block_reduce<THREADS>(mass);
}

__device__ int choose(const gathered &logits, int count, int greedy, const draw &d) {
    float temperature = d.sampling.temperature, top = logit_at(logits, greedy), floor = -INFINITY;
    if (temperature == 0)
        return greedy;
    uint64_t least = d.sampling.top_k > 0 ? top_k_cutoff(logits, count, d.sampling.top_k) : 0;
    bool whole = d.sampling.top_p >= 1;
    float nucleus =
        whole ? 0 : d.sampling.top_p * mass_above(logits, count, least, floor, top, temperature);
    float least_lead = fmaxf(logf(d.sampling.min_p), HOPELESS);
    uint64_t key = noise_key(&d);
    for (;;) {
        uint64_t best = 0;
        each_logit(logits, count, [&](float logit, int token) {
            float lead = (logit - top) / temperature;
            if (logit > floor && lead >= least_lead && choice_rank(logit, token) >= least)
                best = max(best, choice_rank(lead + gumbel_noise(key, token), token));
        });
        int winner = choice_index(block_reduce<THREADS>(best, by_max{}));
        floor = logit_at(logits, winner);
        if (floor == top || whole ||
            mass_above(logits, count, least, floor, top, temperature) < nucleus)
            return winner;
    }
}

__device__ int choose_among(const gathered &logits, int count, const draw &d) {
    uint64_t best = 0;
    each_logit(logits, count,
               [&](float logit, int token) { best = max(best, choice_rank(logit, token)); });
    return choose(logits, count, choice_index(block_reduce<THREADS>(best, by_max{})), d);
}

/* Every chat bans two tokens, and so comes this way. A load cannot pass a store that might alias
 * it, so a thread loads four tokens' inputs before it stores, and waits a quarter as often. */
__device__ int choose_adjusted(const sample_job &job, const draw &d) {
    float *adjusted = job.workspace + size_t(blockIdx.x) * job.vocabulary;
    const tally *tallies = job.tallies + size_t(d.slot) * job.vocabulary;
    each_group(job.logits, job.vocabulary, [&](float4 group, int first) {
        const tally *four = tallies + first;
        *reinterpret_cast<float4 *>(adjusted + first) =
            make_float4(adjusted_logit(group.x, &d, four[0]), adjusted_logit(group.y, &d, four[1]),
                        adjusted_logit(group.z, &d, four[2]), adjusted_logit(group.w, &d, four[3]));
    });
    __syncthreads();
    if (int(threadIdx.x) < d.drafts)
        adjust_for_draft(&job, blockIdx.x, threadIdx.x);
    __syncthreads();
    return choose_among(job.rewritten, job.candidates, d);
}

/* Inlined, this would cost every other row registers. */
__device__ __noinline__ int choose_masked(const sample_job &job) {
    const draw &d = job.draws[blockIdx.x];
    const uint32_t *mask = mask_of(&job, &d);
    float *masked = job.workspace + size_t(blockIdx.x) * job.vocabulary;
    __syncthreads();
    each_logit(d.adjusted ? job.rewritten : job.logits, job.candidates,
               [&](float logit, int token) {
                   masked[token] = mask_allows(mask, token) ? logit : -INFINITY;
               });
    __syncthreads();
    return choose_among(job.rewritten, job.candidates, d);
}

/* The best are collected in any order, and each then counts those that beat it. */
__device__ void list_alternatives(const gathered &logits, int count, int wanted, float top,
                                  float log_mass, token_value *alternatives) {
    __shared__ uint64_t ranks[MAX_ALTERNATIVES];
    __shared__ int found;
    if (threadIdx.x == 0)
        found = 0;
    uint64_t least = top_k_cutoff(logits, count, wanted);
    each_logit(logits, count, [&](float logit, int token) {
        if (choice_rank(logit, token) >= least)
            ranks[atomicAdd(&found, 1)] = choice_rank(logit, token);
    });
    __syncthreads();
    if (int(threadIdx.x) >= found)
        return;
    int place = 0, token = choice_index(ranks[threadIdx.x]);
    for (int i = 0; i < found; i++)
        place += ranks[i] > ranks[threadIdx.x];
    alternatives[place] = alternative_of(token, logit_at(logits, token) - top - log_mass);
}

__global__ __launch_bounds__(THREADS) void sample_rows(const __grid_constant__ sample_job args) {
    await_inputs();
    const gathered &logits = args.logits;
    if (int spare = int(blockIdx.x) - args.rows; spare >= 0)
        return digest_together(logits, args.digest_key, {0, args.rows},
                               spare * WARPS + warp_index(), (gridDim.x - args.rows) * WARPS);
    const draw d = args.draws[blockIdx.x];
    token_value *alternatives = args.alternatives + size_t(blockIdx.x) * MAX_ALTERNATIVES;
    if (int(threadIdx.x) < d.alternatives)
        alternatives[threadIdx.x] = {};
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
        if (d.target == TOKEN_SAMPLED && d.adjusted)
            token = choose_adjusted(args, d);
        else if (d.target == TOKEN_SAMPLED)
            token = choose(logits, args.candidates,
                           choice_index(block_reduce<THREADS>(best, by_max{})), d);
        if (d.masked && !mask_allows(mask_of(&args, &d), token))
            token = choose_masked(args);
        if (args.logprobs) {
            top = block_reduce<THREADS>(top, by_max{});
            float log_mass = logf(mass_above(logits, args.vocabulary, 0, -INFINITY, top, 1));
            logprob = logit_at(logits, token) - top - log_mass;
            if (d.alternatives > 0)
                list_alternatives(logits, args.candidates, d.alternatives, top, log_mass,
                                  alternatives);
        }
    }
    if (threadIdx.x == 0) {
        args.tokens[blockIdx.x] = token;
        if (args.logprobs)
            args.logprobs[blockIdx.x] = logprob;
        if (args.row_tokens)
            args.row_tokens[d.row] = token;
    }
}

} // namespace

void sample_cuda(device *gpu, const sample_args *args) {
    int digest_blocks =
        args->logits.digest ? min_i32(DIGEST_BLOCKS_A_ROW * args->rows, gpu->multiprocessors) : 0;
    launch(gpu, sample_rows, args->rows + digest_blocks, THREADS,
           sample_job{*args, one_shard(args->workspace, args->vocabulary * sizeof(float)),
                      digest_key(&args->logits)});
}
