#include "worker/bench/fixtures.h"

#include "kernels/device/cuda/launch.cuh"
#include "kernels/device/cuda/tensor_core.cuh"

namespace {

constexpr int THREADS = 256, CHAINS = 8, CHAIN_LENGTH = 4096, ROTATION = 8;

template <class Visit>
__device__ void each_index(size_t count, Visit visit) {
#pragma unroll 4
    for (size_t i = blockIdx.x * THREADS + threadIdx.x; i < count; i += gridDim.x * THREADS)
        visit(i);
}

template <class Body>
__global__ __launch_bounds__(THREADS) void run_body(Body body) {
    await_inputs(true);
    body();
}

template <class Body>
void launch_body(device *gpu, size_t threads, Body body) {
    size_t blocks = round_up(threads, THREADS) / THREADS, most = 1 << 16;
    gpu->launch_order.start = START_EARLY;
    launch(gpu, run_body<Body>, blocks < most ? blocks : most, THREADS, body);
}

struct filler {
    void *to;
    noise type;
    size_t count;
    uint64_t key;

    __device__ void operator()() const {
        each_index(count, [&](size_t i) {
            if (type == NOISE_FLOAT)
                static_cast<float *>(to)[i] = counted_normal(key, i);
            else
                static_cast<bf16 *>(to)[i] = to_bf16(counted_normal(key, i));
        });
    }
};

struct latent_filler {
    fp8_latent *to;
    size_t groups;
    uint64_t key;

    __device__ void operator()() const {
        constexpr int TOKEN_GROUPS = LATENT_DIM / MXFP8_GROUP;
        each_index(groups, [&](size_t group) {
            constexpr uint8_t SCALE = 127 - 6; /* It holds deviates of up to 7. */
            fp8_latent &latent = to[group / TOKEN_GROUPS];
            latent.scales[group % TOKEN_GROUPS] = SCALE;
#pragma unroll 1
            for (size_t i = group * MXFP8_GROUP; i < (group + 1) * MXFP8_GROUP; i++)
                latent.codes[i % LATENT_DIM] = mxfp8_code(counted_normal(key, i), SCALE);
        });
    }
};

struct sweeper {
    const uint4 *memory;
    size_t count;

    __device__ void operator()() const {
        each_index(count, [&](size_t i) {
            asm volatile(
                "{ .reg .b32 a, b, c, d; ld.volatile.global.v4.b32 {a, b, c, d}, [%0]; }" ::"l"(
                    memory + i));
        });
    }
};

/* The operands are random, since an MMA of zeros draws less power and runs at a higher clock. */
struct multiplier {
    float *sink;

    __device__ void operator()() const {
        auto pair = [](int i) {
            return pack_pair(counted_normal(i, threadIdx.x), counted_normal(~i, threadIdx.x));
        };
        uint4 a = {pair(0), pair(1), pair(2), pair(3)};
        uint32_t b[CHAINS + 1];
        for (int i = 0; i <= CHAINS; i++)
            b[i] = pair(4 + i);
        float sums[CHAINS][4] = {};
#pragma unroll 4
        for (int step = 0; step < CHAIN_LENGTH; step++)
#pragma unroll
            for (int i = 0; i < CHAINS; i++)
                mma(sums[i], a, b[i], b[i + 1]);
        float total = 0;
        for (int i = 0; i < CHAINS; i++)
            total += sums[i][0];
        sink[threadIdx.x] = total;
    }
};

__device__ uint64_t now_ns() {
    uint64_t time;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
    return time;
}

/* As NCCL's kernels do, it keeps the next from starting. */
__global__ void wait_on_link(uint64_t duration_ns) {
    await_earlier();
    for (uint64_t end_ns = now_ns() + duration_ns; threadIdx.x == 0 && now_ns() < end_ns;)
        __nanosleep(200);
    __syncthreads();
}

struct echo {
    const uint4 *from;
    uint4 *to;
    size_t pieces, stride;
    int count, skipped;
    rotated_part rotated;

    /* A run's scales stay where they are, behind its codes. */
    __device__ size_t place_in_run(size_t i, int copy) const {
        constexpr int CODE_PIECES = RUN_VALUES / 16;
        size_t within = i % (RUN_BYTES / 16), first = i - within;
        if (within == CODE_PIECES || first + CODE_PIECES > pieces)
            return i;
        return first + (within + copy + 1) % CODE_PIECES;
    }

    __device__ void operator()() const {
        each_index(pieces, [&](size_t i) {
            uint4 piece = from[i];
            for (int copy = 0; copy < count; copy++) {
                size_t at = i;
                if (rotated == ROTATE_SHARD && pieces > ROTATION * MAX_RANKS)
                    at = i + ROTATION * (copy + 1);
                if (rotated == ROTATE_CODES_OF_RUNS)
                    at = place_in_run(i, copy);
                if (copy != skipped)
                    to[copy * stride + (at < pieces ? at : at - pieces)] = piece;
            }
        });
    }
};

} // namespace

void fill_normal(device *gpu, void *to, noise type, size_t count, uint64_t key) {
    launch_body(gpu, count, filler{to, type, count, key});
}

void fill_latents(device *gpu, fp8_latent *to, size_t tokens, uint64_t key) {
    size_t groups = tokens * (LATENT_DIM / MXFP8_GROUP);
    launch_body(gpu, groups, latent_filler{to, groups, key});
}

void sweep(device *gpu, const void *memory, size_t bytes) {
    launch_body(gpu, bytes / 16, sweeper{static_cast<const uint4 *>(memory), bytes / 16});
}

double multiply_idly(device *gpu, void *sink) {
    size_t threads = size_t(2) * THREADS * gpu->multiprocessors;
    launch_body(gpu, threads, multiplier{static_cast<float *>(sink)});
    return double(threads / WARP) * CHAINS * CHAIN_LENGTH * (2 * 16 * 8 * 16);
}

void echo_shard(device *gpu, const void *from, size_t bytes, void *to, size_t stride_bytes,
                int32_t count, int32_t skipped, rotated_part rotated) {
    launch_body(gpu, bytes / 16,
                echo{static_cast<const uint4 *>(from), static_cast<uint4 *>(to), bytes / 16,
                     stride_bytes / 16, count, skipped, rotated});
}

void occupy_link(device *gpu, double us) {
    gpu->launch_order.start = START_EARLY;
    launch(gpu, wait_on_link, 4, 512, uint64_t(1e3 * us));
}
