/* Tiling: a cluster takes a row, by the method of sample_cpu.c. It has several blocks if the rows
 * are few. Further blocks digest the logits meanwhile.
 *
 * Order of sums: each of THREADS threads, however many blocks they are in, sums every THREADS-th
 * group of four tokens in order. Their sums are added as a tree. */
#include <cooperative_groups.h>

#include "kernels/device/cuda/launch.cuh"
#include "kernels/indexer/cutoff.cuh"
#include "kernels/rowwise/pieces.cuh"

namespace {

constexpr int THREADS = 1024, WARPS = THREADS / WARP, MOST_BLOCKS_A_ROW = 4,
              DIGEST_BLOCKS_A_ROW = 4;

/* The noise spans less than this, so a token this far below the best cannot win. */
constexpr float HOPELESS = -32;

struct sample_job : sample_args {
    gathered rewritten; /* This describes the workspace. */
    uint64_t digest_key;
};

using cluster = cooperative_groups::cluster_group;

__device__ int row_index() {
    return blockIdx.x / cluster::num_blocks();
}

/* A team's threads divide a row's groups of four tokens, and take every `threads`-th from their own
 * number on. */
struct thread_team {
    int thread, threads;
};

__device__ thread_team block_team() {
    return {int(threadIdx.x), THREADS};
}

/* Only the first `threads` of each block take part. */
__device__ thread_team cluster_team(int threads = THREADS) {
    return {int(cluster::block_rank() * threads + threadIdx.x),
            int(cluster::num_blocks() * threads)};
}

/* Joins the values of each block's first `threads`. The whole cluster calls this, and gets the
 * result. */
template <class T, class Join>
__device__ T cluster_reduce(T value, Join join, int threads = THREADS) {
    __shared__ T of_warp[MOST_BLOCKS_A_ROW * WARPS];
    thread_team team = cluster_team(threads);
    value = warp_reduce(value, join);
    cluster::sync();
    if (int(threadIdx.x) < threads && lane_index() < int(cluster::num_blocks()))
        *cluster::map_shared_rank(&of_warp[team.thread / WARP], lane_index()) = value;
    cluster::sync();
    value = of_warp[lane_index()];
    for (int warp = WARP + lane_index(); warp < team.threads / WARP; warp += WARP)
        value = join(value, of_warp[warp]);
    return warp_reduce(value, join);
}

__device__ float logit_at(const gathered &logits, int token) {
    return *reinterpret_cast<const float *>(
        gathered_at(&logits, row_index(), token * sizeof(float)));
}

/* Calls visit(four logits, the first one's token) for the thread's part of the first `count`
 * tokens of the row. The last group may reach past them. A visit has branches, which no load
 * would pass, so several groups are loaded first. */
template <class Visit>
__device__ void each_group(const gathered &logits, int count, thread_team team, Visit visit) {
    constexpr int LOADS = 4;
    int step = 4 * team.threads;
#pragma unroll 1
    for (int first = 4 * team.thread; first < count; first += LOADS * step) {
        float4 groups[LOADS];
#pragma unroll
        for (int i = 0; i < LOADS; i++) {
            int token = first + i * step < count ? first + i * step : first;
            groups[i] = *reinterpret_cast<const float4 *>(
                gathered_at(&logits, row_index(), token * sizeof(float)));
        }
#pragma unroll
        for (int i = 0; i < LOADS; i++)
            if (first + i * step < count)
                visit(groups[i], first + i * step);
    }
}

/* Calls visit(logit, token) for the same tokens. */
template <class Visit>
__device__ void each_logit(const gathered &logits, int count, thread_team team, Visit visit) {
    each_group(logits, count, team, [&](float4 group, int first) {
        float values[4] = {group.x, group.y, group.z, group.w};
#pragma unroll
        for (int i = 0; i < 4; i++)
            if (first + i < count)
                visit(values[i], first + i);
    });
}

/* Returns the least rank among the k best, or 0 if there are no more than k. Each block
 * finds it by itself. */
__device__ uint64_t top_k_cutoff(const gathered &logits, int count, int k) {
    __shared__ histogram counts;
    __syncthreads();
    clear<THREADS>(counts);
    __syncthreads();
    return find_cutoff<THREADS, uint64_t>(
               counts, k,
               [&](auto visit) {
                   each_logit(logits, count, block_team(),
                              [&](float logit, int token) { visit(choice_rank(logit, token)); });
               })
        .least;
}

__device__ float mass_above(const gathered &logits, int count, uint64_t least, float floor,
                            float top, float temperature) {
    int threads = THREADS / cluster::num_blocks();
    float mass = 0;
    if (int(threadIdx.x) < threads)
        each_group(logits, count, cluster_team(threads), [&](float4 group, int first) {
        /* Adding a zero changes no bit, and without branches the four terms overlap. */
#pragma unroll
            for (int i = 0; i < 4; i++) {
                float logit = (&group.x)[i], term = expf((logit - top) / temperature);
                bool counts = (first + i < count) & (logit > floor) &
                              (choice_rank(logit, first + i) >= least);
                mass += counts ? term : 0;
            }
        });
    return cluster_reduce(mass, by_sum{}, threads);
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
        each_logit(logits, count, cluster_team(), [&](float logit, int token) {
            float lead = (logit - top) / temperature;
            if (logit > floor && lead >= least_lead && choice_rank(logit, token) >= least)
                best = max(best, choice_rank(lead + gumbel_noise(key, token), token));
        });
        int winner = choice_index(cluster_reduce(best, by_max{}));
        floor = logit_at(logits, winner);
        if (floor == top || whole ||
            mass_above(logits, count, least, floor, top, temperature) < nucleus)
            return winner;
    }
}

__device__ int choose_among(const gathered &logits, int count, const draw &d) {
    uint64_t best = 0;
    each_logit(logits, count, cluster_team(),
               [&](float logit, int token) { best = max(best, choice_rank(logit, token)); });
    return choose(logits, count, choice_index(cluster_reduce(best, by_max{})), d);
}

/* Every chat bans two tokens, and so comes this way. A load cannot pass a store that might alias
 * it, so a thread loads four tokens' inputs before it stores, and waits a quarter as often. */
__device__ int choose_adjusted(const sample_job &job, const draw &d) {
    float *adjusted = job.workspace + size_t(row_index()) * job.vocabulary;
    const tally *tallies = job.tallies + size_t(d.slot) * job.vocabulary;
    each_group(job.logits, job.vocabulary, cluster_team(), [&](float4 group, int first) {
        const tally *four = tallies + first;
        *reinterpret_cast<float4 *>(adjusted + first) =
            make_float4(adjusted_logit(group.x, &d, four[0]), adjusted_logit(group.y, &d, four[1]),
                        adjusted_logit(group.z, &d, four[2]), adjusted_logit(group.w, &d, four[3]));
    });
    cluster::sync();
    if (int draft = cluster::thread_rank(); draft < d.drafts)
        adjust_for_draft(&job, row_index(), draft);
    cluster::sync();
    return choose_among(job.rewritten, job.candidates, d);
}

__device__ int choose_masked(const sample_job &job, const draw &d) {
    const uint32_t *mask = mask_of(&job, &d);
    float *masked = job.workspace + size_t(row_index()) * job.vocabulary;
    cluster::sync();
    each_group(d.adjusted ? job.rewritten : job.logits, job.candidates, cluster_team(),
               [&](float4 group, int first) {
                   auto kept = [&](float logit, int i) {
                       return mask_allows(mask, first + i) ? logit : -INFINITY;
                   };
                   *reinterpret_cast<float4 *>(masked + first) = make_float4(
                       kept(group.x, 0), kept(group.y, 1), kept(group.z, 2), kept(group.w, 3));
               });
    cluster::sync();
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
    each_logit(logits, count, block_team(), [&](float logit, int token) {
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
    int row = row_index(), row_blocks = args.rows * cluster::num_blocks();
    if (row >= args.rows)
        return digest_together(logits, args.digest_key, {0, args.rows},
                               (blockIdx.x - row_blocks) * WARPS + warp_index(),
                               (gridDim.x - row_blocks) * WARPS);
    const draw &d = args.draws[row];
    token_value *alternatives = args.alternatives + size_t(row) * MAX_ALTERNATIVES;
    if (int place = cluster::thread_rank(); place < d.alternatives)
        alternatives[place] = {};
    uint64_t best = 0;
    float top = -INFINITY;
    each_logit(logits, args.vocabulary, cluster_team(), [&](float logit, int token) {
        top = isfinite(logit) ? fmaxf(top, logit) : INFINITY;
        if (token < args.candidates)
            best = max(best, choice_rank(logit, token));
    });
    top = cluster_reduce(top, by_max{});
    int token = max(d.target, 0);
    float logprob = NAN;
    if (isfinite(top)) {
        if (d.target == TOKEN_SAMPLED && d.adjusted)
            token = choose_adjusted(args, d);
        else if (d.target == TOKEN_SAMPLED)
            token =
                choose(logits, args.candidates, choice_index(cluster_reduce(best, by_max{})), d);
        if (d.masked && !mask_allows(mask_of(&args, &d), token))
            token = choose_masked(args, d);
        if (args.logprobs) {
            float log_mass = logf(mass_above(logits, args.vocabulary, 0, -INFINITY, top, 1));
            logprob = logit_at(logits, token) - top - log_mass;
            if (d.alternatives > 0 && cluster::block_rank() == 0)
                list_alternatives(logits, args.candidates, d.alternatives, top, log_mass,
                                  alternatives);
        }
    }
    if (cluster::thread_rank() == 0) {
        args.tokens[row] = token;
        if (args.logprobs)
            args.logprobs[row] = logprob;
        if (args.row_tokens)
            args.row_tokens[d.row] = token;
    }
}

} // namespace

void sample_cuda(device *gpu, const sample_args *args) {
    int blocks_a_row = MOST_BLOCKS_A_ROW;
    while (blocks_a_row > 1 && 2 * blocks_a_row * args->rows > gpu->multiprocessors)
        blocks_a_row /= 2;
    int digest_blocks =
        args->logits.digest ? min_i32(DIGEST_BLOCKS_A_ROW * args->rows, gpu->multiprocessors) : 0;
    launch(gpu, sample_rows, blocks_a_row * (args->rows + ceil_div(digest_blocks, blocks_a_row)),
           THREADS,
           sample_job{*args, one_shard(args->workspace, args->vocabulary * sizeof(float)),
                      digest_key(&args->logits)},
           0, blocks_a_row);
}
