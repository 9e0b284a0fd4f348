/* These sums, maxima and scans over warps and blocks each have one fixed order. */
#ifndef KERNELS_DEVICE_CUDA_REDUCE_CUH
#define KERNELS_DEVICE_CUDA_REDUCE_CUH

#include <stdint.h>

constexpr int WARP = 32;
constexpr unsigned ALL_LANES = 0xFFFFFFFF;

__device__ inline int lane_index() {
    return threadIdx.x % WARP;
}

__device__ inline int warp_index() {
    return threadIdx.x / WARP;
}

/* The compiler knows this index to be one value a warp. Whole warps must call this. */
__device__ inline int uniform_warp_index() {
    return __shfl_sync(ALL_LANES, warp_index(), 0);
}

__device__ inline unsigned lanes_below() {
    return (1U << lane_index()) - 1;
}

struct by_sum {
    template <class T>
    __device__ T operator()(T a, T b) const {
        return a + b;
    }
};

struct by_max {
    template <class T>
    __device__ T operator()(T a, T b) const {
        return max(a, b);
    }
};

/* Reduces over each aligned group of LANES lanes, all of which get the result. */
template <int LANES = WARP, class T, class Join = by_sum>
__device__ inline T warp_reduce(T value, Join join = {}) {
#pragma unroll
    for (int distance = LANES / 2; distance > 0; distance /= 2)
        value = join(value, __shfl_xor_sync(ALL_LANES, value, distance));
    return value;
}

/* Sums COUNT values a lane over each aligned group of LANES lanes, and deals the sums out: lane l
 * of a group ends with sums [l * COUNT / LANES, ...) at the front of its array. */
template <int LANES, int COUNT, int SIZE>
__device__ inline void warp_deal_sums(float (&values)[SIZE]) {
    if constexpr (LANES > 1) {
        bool upper = lane_index() & (LANES / 2);
#pragma unroll
        for (int i = 0; i < COUNT / 2; i++) {
            float kept = upper ? values[i + COUNT / 2] : values[i];
            float given = upper ? values[i] : values[i + COUNT / 2];
            values[i] = kept + __shfl_xor_sync(ALL_LANES, given, LANES / 2);
        }
        warp_deal_sums<LANES / 2, COUNT / 2>(values);
    }
}

/* Every thread of the block must call this, and gets the result. */
template <int THREADS, class T, class Join = by_sum>
__device__ inline T block_reduce(T value, Join join = {}) {
    __shared__ T of_warp[THREADS / WARP];
    value = warp_reduce(value, join);
    __syncthreads();
    if (lane_index() == 0)
        of_warp[warp_index()] = value;
    __syncthreads();
    return warp_reduce<THREADS / WARP>(of_warp[lane_index() % (THREADS / WARP)], join);
}

__device__ inline int warp_inclusive_sum(int value) {
#pragma unroll
    for (int distance = 1; distance < WARP; distance *= 2) {
        int below = __shfl_up_sync(ALL_LANES, value, distance);
        value += lane_index() >= distance ? below : 0;
    }
    return value;
}

struct prefix {
    int before, total;
};

/* Returns the sums over the threads before this one and over all. Every thread of the block must
 * call this. */
template <int THREADS>
__device__ inline prefix block_prefix(int value) {
    __shared__ int of_warp[THREADS / WARP];
    int inclusive = warp_inclusive_sum(value);
    __syncthreads();
    if (lane_index() == WARP - 1)
        of_warp[warp_index()] = inclusive;
    __syncthreads();
    int theirs = lane_index() < THREADS / WARP ? of_warp[lane_index()] : 0;
    int earlier = __reduce_add_sync(ALL_LANES, lane_index() < warp_index() ? theirs : 0);
    return {earlier + inclusive - value, __reduce_add_sync(ALL_LANES, theirs)};
}

#endif
