/* Producer and consumer warps hand data over with these, within a thread block or a cluster. */
#ifndef KERNELS_DEVICE_CUDA_PIPELINE_CUH
#define KERNELS_DEVICE_CUDA_PIPELINE_CUH

#include "kernels/device/cuda/tensor_core.cuh"

/* Returns the address of the same place in another block of the cluster. */
__device__ inline uint32_t address_in_block(const void *pointer, int block) {
    uint32_t address;
    asm("mapa.shared::cluster.u32 %0, %1, %2;"
        : "=r"(address)
        : "r"(shared_address(pointer)), "r"(block));
    return address;
}

/* Every thread of the cluster calls both, in turn. They order the initialisation of mbarriers
 * and no other memory access, since a wait for global stores would take a microsecond. */
__device__ inline void cluster_arrive() {
    asm volatile("fence.mbarrier_init.release.cluster; barrier.cluster.arrive.relaxed;" ::
                     : "memory");
}

__device__ inline void cluster_wait() {
    asm volatile("barrier.cluster.wait;" ::: "memory");
}

/* THREADS threads meet at a named barrier. Numbers begin at 1. */
template <int THREADS>
__device__ inline void team_sync(int number) {
    asm volatile("barrier.sync %0, %1;" ::"r"(number), "n"(THREADS) : "memory");
}

/* Orders the reads and writes of shared memory that this thread has made, or has waited for, before
 * later bulk copies. An mbarrier does not, since bulk copies take another path to that memory. */
__device__ inline void fence_before_bulk() {
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

/* This is only a hint. `bytes` is a multiple of 16. */
__device__ inline void prefetch_to_l2(const void *from, uint32_t bytes) {
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(from), "r"(bytes));
}

/* What is read once leaves L2 first. Otherwise a stream of weights would push out what is read
 * again. */
__device__ inline uint64_t l2_policy(bool read_once) {
    uint64_t first, normal;
    asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(first));
    asm("createpolicy.fractional.L2::evict_normal.b64 %0;" : "=l"(normal));
    return read_once ? first : normal;
}

/* A phase of an mbarrier ends when all its arrivals, and all the bytes announced for it, are in. */
struct alignas(8) mbarrier {
    uint64_t state;

    __device__ void init(int arrivals) {
        asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(shared_address(this)), "r"(arrivals)
                     : "memory");
    }

    /* Waits for the phase of this parity. On a new mbarrier, the wait for parity 1 ends at once. */
    __device__ void await(int parity) {
        asm volatile(
            "{ .reg .pred done; again: mbarrier.try_wait.parity.shared.b64 done, [%0], %1; "
            "@!done bra again; }" ::"r"(shared_address(this)),
            "r"(parity)
            : "memory");
    }

    __device__ void arrive() {
        asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(shared_address(this)) : "memory");
    }

    __device__ void arrive_in_block(int block) {
        asm volatile(
            "mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(address_in_block(this, block))
            : "memory");
    }

    /* Arrives, and announces bytes that other blocks will send(). */
    __device__ void arrive_expecting(uint32_t bytes) {
        asm volatile(
            "mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(shared_address(this)),
            "r"(bytes)
            : "memory");
    }

    /* Stores a value in a block of the cluster, and counts its bytes on that block's mbarrier. */
    __device__ void send(int block, float *to, float value) {
        asm volatile(
            "st.async.shared::cluster.mbarrier::complete_tx::bytes.b32 [%0], %1, [%2];" ::"r"(
                address_in_block(to, block)),
            "r"(float_bits(value)), "r"(address_in_block(this, block))
            : "memory");
    }

    __device__ void send(int block, uint4 *to, uint4 value) {
        asm volatile("st.async.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [%0], "
                     "{%1, %2, %3, %4}, [%5];" ::"r"(address_in_block(to, block)),
                     "r"(value.x), "r"(value.y), "r"(value.z), "r"(value.w),
                     "r"(address_in_block(this, block))
                     : "memory");
    }

    /* Arrives once this thread's copy_async() calls so far have finished. */
    __device__ void arrive_after_copies() {
        asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(shared_address(this))
                     : "memory");
    }

    /* Arrives, and starts a bulk copy from global memory. Any size of 2 KiB or more is fast. */
    __device__ void arrive_with_copy(void *to, const void *from, uint32_t bytes, uint64_t policy) {
        arrive_expecting(bytes);
        asm volatile("cp.async.bulk.shared::cta.global.mbarrier::complete_tx::bytes.L2::cache_hint "
                     "[%2], [%3], %1, [%0], %4;" ::"r"(shared_address(this)),
                     "r"(bytes), "r"(shared_address(to)), "l"(from), "l"(policy)
                     : "memory");
    }

    /* Arrives in another block, and starts a bulk copy to it from this block's shared memory. */
    __device__ void arrive_with_push(int block, void *to, const void *from, uint32_t bytes) {
        asm volatile("mbarrier.arrive.expect_tx.shared::cluster.b64 _, [%0], %1;\n"
                     "cp.async.bulk.shared::cluster.shared::cta.mbarrier::complete_tx::bytes [%2], "
                     "[%3], %1, [%0];" ::"r"(address_in_block(this, block)),
                     "r"(bytes), "r"(address_in_block(to, block)), "r"(shared_address(from))
                     : "memory");
    }
};

/* A cursor holds a stage of a pipeline of SIZE stages, and the parity of its phase. */
template <int SIZE>
struct pipeline_cursor {
    int slot = 0, parity = 0;

    __device__ void advance() {
        if (++slot == SIZE) {
            slot = 0;
            parity ^= 1;
        }
    }
};

/* Four warps at a time give registers up, or take those given up. */
template <int COUNT>
__device__ inline void shrink_registers() {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(COUNT));
}

template <int COUNT>
__device__ inline void grow_registers() {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(COUNT));
}

/* Hides how a value came about, so that the compiler keeps it instead of working it out again at
 * every use. Beside MMAs, any other instruction takes its time from them. */
template <class T>
__device__ inline T kept(T value) {
    if constexpr (sizeof(T) == 8)
        asm volatile("" : "+l"(value));
    else
        asm volatile("prmt.b32 %0, %0, 0, 0x3210;" : "+r"(value));
    return value;
}

#endif
