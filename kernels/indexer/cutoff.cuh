/* A thread block finds a top-k cutoff by an exact radix select, from the highest digit down. */
#ifndef KERNELS_INDEXER_CUTOFF_CUH
#define KERNELS_INDEXER_CUTOFF_CUH

#include "kernels/device/cuda/launch.cuh"
#include "kernels/device/cuda/reduce.cuh"

constexpr int DIGIT_BITS = 11, BINS = 1 << DIGIT_BITS;

struct alignas(16) histogram {
    int bins[BINS];
    int found_bin, found_count, found_wanted;
};

__device__ inline float key_score(uint32_t key) {
    return __uint_as_float(key ^ (uint32_t(int32_t(~key) >> 31) | 0x80000000));
}

/* A barrier must follow. find_cutoff() needs a clear histogram, and leaves it clear. */
template <int THREADS>
__device__ inline void clear(histogram &counts) {
    for (int bin = threadIdx.x; bin < BINS; bin += THREADS)
        counts.bins[bin] = 0;
}

/* The k largest keys are all those above `least`, and `equal` of those that equal it. */
template <class Key>
struct cutoff {
    Key least;
    int equal;
};

/* Finds the bin that holds the `wanted`-th largest key. With fewer keys than that, found_bin is -1.
 */
template <int THREADS>
__device__ inline void find_bin(histogram &counts, int wanted) {
    constexpr int OWNED = BINS / THREADS;
    int top = BINS - 1 - OWNED * threadIdx.x, mine[OWNED], sum = 0;
#pragma unroll
    for (int i = 0; i < OWNED; i++) {
        sum += mine[i] = counts.bins[top - i];
        counts.bins[top - i] = 0;
    }
    prefix higher = block_prefix<THREADS>(sum);
    if (higher.total < wanted && threadIdx.x == 0)
        counts.found_bin = -1;
    wanted -= higher.before;
#pragma unroll
    for (int i = 0; i < OWNED; wanted -= mine[i++])
        if (wanted > 0 && wanted <= mine[i]) {
            counts.found_bin = top - i;
            counts.found_count = mine[i];
            counts.found_wanted = wanted;
        }
    __syncthreads();
}

/* `each(visit)` calls visit(key) for the calling thread's keys. It stops at the first digit whose
 * bin is wanted whole, or at once if there are fewer than k keys. */
template <int THREADS, class Key, class Each>
__device__ inline cutoff<Key> find_cutoff(histogram &counts, int k, Each each) {
    Key least = 0, known = 0;
    for (int unknown = 8 * sizeof(Key); unknown > 0; unknown -= DIGIT_BITS) {
        int shift = max(unknown - DIGIT_BITS, 0);
        each([&](Key key) {
            if ((key & known) == least)
                atomicAdd(&counts.bins[uint32_t(key >> shift) % BINS], 1);
        });
        __syncthreads();
        find_bin<THREADS>(counts, k);
        if (counts.found_bin < 0)
            return {0, INT32_MAX};
        least |= Key(counts.found_bin) << shift;
        known = ~Key(0) << shift;
        k = counts.found_wanted;
        if (k == counts.found_count)
            return {least, INT32_MAX};
    }
    return {least, k};
}

constexpr int MOST_PICKS_BY_PEAKS = 1024;

inline bool peaks_help(const select_args &args) {
    return args.peaks && args.k <= MOST_PICKS_BY_PEAKS;
}

/* Launches streaming.cu's one-pass select, which takes rows of any length. */
void select_streaming(device *gpu, const select_args &args);

#endif
