/* The one-pass select: a thread block reads a long row once. A sample gives a floor that a few
 * times k scores should reach, those survivors collect in shared memory, and the choice is made
 * among them. Everything works on choice_rank(), which has no ties, so equal scores do not crowd
 * the floor. If too few or too many survive, the exact floor is found from the whole row instead.
 *
 * With peaks, a floor that k scores must reach comes from them, and only the runs of pools that
 * reach it are read. If too many survive that, it goes on as without. */

#include "kernels/indexer/cutoff.cuh"

namespace {

constexpr int THREADS = 512, SAMPLES = 4 * THREADS, CAPACITY = 4608, MAX_RUNS = 1536;
static_assert(CAPACITY >= 2 * MAX_PICKS && SAMPLES >= 2 * MOST_PICKS_BY_PEAKS);

struct storage {
    union {
        histogram counts;
        int runs[MAX_RUNS]; /* between two cutoffs, and cleared afterwards */
    };
    uint64_t survivors[CAPACITY];
    int count, run_count;
};

static_assert(sizeof(storage) <= 48 * 1024, "two blocks fit a GB10's multiprocessor");
static_assert(MAX_RUNS <= BINS);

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

__device__ void keep_if_above(storage &shared, uint64_t rank, uint64_t floor) {
    if (rank >= floor)
        if (int place = atomicAdd(&shared.count, 1); place < CAPACITY)
            shared.survivors[place] = rank;
}

/* Returns how many ranks reach the floor; as many as fit are kept. */
__device__ int collect(storage &shared, const score_row &row, uint64_t floor) {
    __syncthreads();
    if (threadIdx.x == 0)
        shared.count = 0;
    __syncthreads();
    float least = key_score(uint32_t(floor >> 32));
    row.each([&](float score, int index) {
        if (!(score < least)) /* never less if a NaN, or between zeros */
            keep_if_above(shared, choice_rank(score, index), floor);
    });
    __syncthreads();
    return shared.count;
}

/* Calls visit(peak, its run, which of the thread's four sets of runs that is in). */
template <class Visit>
__device__ void each_peak(const score_row &row, int runs, Visit visit) {
#pragma unroll 8
    for (int first = 4 * threadIdx.x; first < runs; first += 4 * THREADS) {
        float4 peaks = *reinterpret_cast<const float4 *>(row.peaks + first);
#pragma unroll
        for (int i = 0; i < 4; i++)
            if (first + i < runs)
                visit((&peaks.x)[i], first + i, i);
    }
}

/* Collects likewise, with the k-th largest of SAMPLES sets' peaks for the floor. Returns 0 if it
 * gives up. */
__device__ int collect_by_peaks(storage &shared, const score_row &row, int k) {
    uint32_t tops[4] = {};
    each_peak(row, row.count / PEAK_POOLS,
              [&](float peak, int, int set) { tops[set] = max(tops[set], order_key(peak)); });
    uint32_t floor = find_cutoff<THREADS, uint32_t>(shared.counts, k, [&](auto visit) {
#pragma unroll
                         for (uint32_t top : tops)
                             visit(top);
                     }).least;
    float least = key_score(floor);
    each_peak(row, ceil_div(row.count, PEAK_POOLS), [&](float peak, int run, int) {
        if (!(peak < least))
            if (int place = atomicAdd(&shared.run_count, 1); place < MAX_RUNS)
                shared.runs[place] = run;
    });
    __syncthreads();
    int runs = shared.run_count;
    if (runs > MAX_RUNS)
        return 0;
    constexpr int AHEAD = 5;
    for (int first = threadIdx.x; first < 4 * runs; first += AHEAD * THREADS) {
        float4 groups[AHEAD];
        int starts[AHEAD];
#pragma unroll
        for (int j = 0; j < AHEAD; j++) {
            int i = first + j * THREADS;
            starts[j] = i < 4 * runs ? shared.runs[i / 4] * PEAK_POOLS + i % 4 * 4 : row.count;
            if (starts[j] < row.count)
                groups[j] = *reinterpret_cast<const float4 *>(row.scores + starts[j]);
        }
#pragma unroll
        for (int at = 0; at < 4 * AHEAD; at++)
            if (int index = starts[at / 4] + at % 4;
                index < row.count && !((&groups[at / 4].x)[at % 4] < least))
                keep_if_above(shared, choice_rank((&groups[at / 4].x)[at % 4], index),
                              uint64_t(floor) << 32);
    }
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

template <bool PEAKS>
__global__ __launch_bounds__(THREADS, PEAKS ? 2
                                            : RESIDENT_THREADS /
                                                  THREADS) void choose_streaming(select_args args) {
    storage &shared = shared_as<storage>();
    clear<THREADS>(shared.counts);
    if (threadIdx.x == 0)
        shared.count = shared.run_count = 0;
    __syncthreads();
    await_inputs();
    pool_range range = args.ranges[blockIdx.x];
    size_t first = size_t(blockIdx.x) * args.stride;
    score_row row = {args.scores + first, args.peaks ? args.peaks + first / PEAK_POOLS : nullptr,
                     range.count};
    int wanted = min(args.k, row.count), survivors = -1;
    auto missed = [&] { return survivors < wanted || survivors > CAPACITY; };
    if (PEAKS && row.count > CAPACITY) {
        survivors = collect_by_peaks(shared, row, args.k);
        clear<THREADS>(shared.counts);
        __syncthreads();
    }
    for (bool exact = false; missed(); exact = true) {
        uint64_t floor = 0;
        if (exact)
            floor = find_cutoff<THREADS, uint64_t>(shared.counts, args.k, [&](auto visit) {
                        row.each([&](float score, int index) { visit(choice_rank(score, index)); });
                    }).least;
        else if (row.count > CAPACITY)
            floor = sampled_floor(shared, row, args.k);
        survivors = collect(shared, row, floor);
    }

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
    launch(gpu, peaks_help(args) ? choose_streaming<true> : choose_streaming<false>, args.rows,
           THREADS, args, sizeof(storage));
}
