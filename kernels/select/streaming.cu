/* The one-pass select: a thread block reads a long row once. A sample gives a floor that a few
 * times k scores should reach, those survivors collect in shared memory, and the choice is made
 * among them. Everything works on choice_rank(), which has no ties, so equal scores do not crowd
 * the floor. If too few or too many survive, the exact floor is found from the whole row instead.
 */
#include "kernels/cuda/vectors.cuh"
#include "kernels/select/cutoff.cuh"

namespace {

constexpr int THREADS = 512, SAMPLES = 4 * THREADS, CAPACITY = 5120;
static_assert(CAPACITY >= 2 * MAX_PICKS);

struct storage {
    histogram counts;
    uint64_t survivors[CAPACITY];
    int count;
};

struct score_row {
    const float *scores, *peaks;
    int count;

    /* Calls visit(score, index) for the calling thread's share. */
    template <class Visit>
    __device__ void each(Visit visit) const {
        constexpr int AHEAD = 2, STRIDE = 4 * THREADS;
        int at = 4 * threadIdx.x, whole = count / (AHEAD * STRIDE) * (AHEAD * STRIDE);
        for (; at < whole; at += AHEAD * STRIDE) {
            float4 groups[AHEAD];
#pragma unroll
            for (int j = 0; j < AHEAD; j++)
                groups[j] = __ldcs(reinterpret_cast<const float4 *>(scores + at + j * STRIDE));
#pragma unroll
            for (int j = 0; j < AHEAD; j++) {
                visit(groups[j].x, at + j * STRIDE);
                visit(groups[j].y, at + j * STRIDE + 1);
                visit(groups[j].z, at + j * STRIDE + 2);
                visit(groups[j].w, at + j * STRIDE + 3);
            }
        }
#pragma unroll 4
        for (at = whole + threadIdx.x; at < count; at += THREADS)
            visit(scores[at], at);
    }

    /* The same, but it may leave out scores below `least`. Two lanes read a run of pools. */
    template <class Visit>
    __device__ void each_from(float least, Visit visit) const {
        constexpr int AHEAD = 6;
        __shared__ uint8_t lists[THREADS / WARP][AHEAD * WARP];
        uint8_t *list = lists[warp_index()];
        if (!peaks)
            return each(visit);
        for (int first = threadIdx.x / WARP * AHEAD * WARP; first * PEAK_POOLS < count;
             first += AHEAD * THREADS) {
            bool wanted[AHEAD];
#pragma unroll
            for (int j = 0; j < AHEAD; j++) {
                int run = first + j * WARP + lane_index();
                wanted[j] = run * PEAK_POOLS < count && !(peaks[run] < least);
            }
            int listed = 0;
            __syncwarp();
#pragma unroll
            for (int j = 0; j < AHEAD; j++) {
                unsigned lanes = __ballot_sync(ALL_LANES, wanted[j]);
                if (wanted[j])
                    list[listed + __popc(lanes & lanes_below())] = j * WARP + lane_index();
                listed += __popc(lanes);
            }
            __syncwarp();
            for (int i = lane_index() / 2; i < listed; i += WARP / 2) {
                int at = (first + list[i]) * PEAK_POOLS + lane_index() % 2 * 8;
                octet group = load_octet(scores + at);
                unsigned reaching = 0;
#pragma unroll
                for (int n = 0; n < 8; n++)
                    reaching |= !(group[n] < least) << n;
                for (; reaching != 0; reaching &= reaching - 1)
                    if (int index = at + __ffs(reaching) - 1; index < count)
                        visit(scores[index], index);
            }
        }
    }
};

/* A thread samples four neighbours, at a scattered place in its stretch of the row. */
__device__ uint64_t sampled_floor(storage &shared, const score_row &row, int k) {
    int stretch = row.count / SAMPLES;
    int at =
        4 * (threadIdx.x * (row.count / 4) / THREADS + __umulhi(threadIdx.x * 0x9E3779B9, stretch));
    float4 group = *reinterpret_cast<const float4 *>(row.scores + at);
    /* The samples among the k best are about Poisson. Go four deviations past their mean. */
    float mean = float(k) * SAMPLES / float(row.count);
    return find_cutoff<THREADS, uint64_t>(shared.counts, int(mean + 4 * sqrtf(mean) + 4),
                                          [&](auto visit) {
                                              visit(choice_rank(group.x, at));
                                              visit(choice_rank(group.y, at + 1));
                                              visit(choice_rank(group.z, at + 2));
                                              visit(choice_rank(group.w, at + 3));
                                          })
        .least;
}

/* Returns how many ranks reach the floor; as many as fit are kept. */
__device__ int collect(storage &shared, const score_row &row, uint64_t floor) {
    if (threadIdx.x == 0)
        shared.count = 0;
    __syncthreads();
    float least = key_score(uint32_t(floor >> 32));
    row.each_from(least, [&](float score, int index) {
        if (score < least) /* never true of a NaN, or between zeros */
            return;
        if (uint64_t rank = choice_rank(score, index); rank >= floor)
            if (int place = atomicAdd(&shared.count, 1); place < CAPACITY)
                shared.survivors[place] = rank;
    });
    __syncthreads();
    return shared.count;
}

/* Leaves the k best survivors at the front, grouped by `index >> shift` in ascending order, and
 * each group's end in its bin. */
__device__ void group_winners(storage &shared, int survivors, int k, int shift) {
    constexpr int HELD = CAPACITY / THREADS, OWNED = BINS / THREADS;
    auto each = [&](auto visit) {
        for (int at = threadIdx.x; at < survivors; at += THREADS)
            visit(shared.survivors[at]);
    };
    uint64_t least = find_cutoff<THREADS, uint64_t>(shared.counts, k, each).least;
    int *bins = shared.counts.bins;
    each([&](uint64_t rank) {
        if (rank >= least)
            atomicAdd(&bins[choice_index(rank) >> shift], 1);
    });
    __syncthreads();
    int4 &mine = reinterpret_cast<int4 *>(bins)[threadIdx.x];
    static_assert(OWNED == 4);
    int4 sizes = mine;
    int start = block_prefix<THREADS>(sizes.x + sizes.y + sizes.z + sizes.w).before;
    mine = {start, start + sizes.x, start + sizes.x + sizes.y, start + sizes.x + sizes.y + sizes.z};
    uint64_t held[HELD];
#pragma unroll
    for (int i = 0; i < HELD; i++)
        held[i] = i * THREADS + int(threadIdx.x) < survivors
                      ? shared.survivors[i * THREADS + threadIdx.x]
                      : 0;
    __syncthreads();
#pragma unroll
    for (int i = 0; i < HELD; i++)
        if (held[i] != 0 && held[i] >= least)
            shared.survivors[atomicAdd(&bins[choice_index(held[i]) >> shift], 1)] = held[i];
    __syncthreads();
}

__global__ __launch_bounds__(THREADS, 4) void choose_streaming(select_args args) {
    storage &shared = shared_as<storage>();
    clear<THREADS>(shared.counts);
    __syncthreads();
    await_inputs();
    pool_range range = args.ranges[blockIdx.x];
    size_t first = size_t(blockIdx.x) * args.stride;
    score_row row = {args.scores + first, args.peaks ? args.peaks + first / PEAK_POOLS : nullptr,
                     range.count};
    int wanted = min(args.k, row.count), survivors;
    uint64_t floor = row.count > CAPACITY ? sampled_floor(shared, row, args.k) : 0;
    while ((survivors = collect(shared, row, floor)) < wanted || survivors > CAPACITY)
        floor = find_cutoff<THREADS, uint64_t>(shared.counts, args.k, [&](auto visit) {
                    row.each([&](float score, int index) { visit(choice_rank(score, index)); });
                }).least;

    int shift = max(32 - __clz(row.count) - DIGIT_BITS, 0);
    group_winners(shared, survivors, args.k, shift);
    size_t origin = size_t(blockIdx.x) * args.k;
    for (int at = threadIdx.x; at < args.k; at += THREADS) {
        if (at >= wanted) {
            write_chosen(&args.chosen, origin + at, NO_POOL, 0);
            continue;
        }
        uint64_t rank = shared.survivors[at];
        int index = choice_index(rank), group = index >> shift;
        int start = group > 0 ? shared.counts.bins[group - 1] : 0, place = start;
        for (int other = start; other < shared.counts.bins[group]; other++)
            place += choice_index(shared.survivors[other]) < index;
        write_chosen(&args.chosen, origin + place, range.first + index,
                     key_score(uint32_t(rank >> 32)));
    }
}

} // namespace

void select_streaming(device *gpu, const select_args &args) {
    launch(gpu, choose_streaming, args.rows, THREADS, args, sizeof(storage));
}
