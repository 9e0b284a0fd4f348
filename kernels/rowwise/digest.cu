/* The ranges share one wave of thread blocks, in proportion to their sizes. A thread has several
 * loads of 16 bytes in flight, and a block adds to its range's digest once. */
#include "kernels/device/cuda/launch.cuh"
#include "kernels/device/cuda/reduce.cuh"
#include "kernels/device/cuda/vectors.cuh"
#include "kernels/rowwise/pieces.cuh"

namespace {

constexpr int THREADS = 512, RESIDENT = 3, LOADS = 4, TURN_PIECES = THREADS * LOADS;

struct digest_job {
    struct keyed_range {
        const uint4 *memory;
        uint64_t *digest, key;
        uint32_t pieces, first_block, blocks;
    } ranges[MAX_DIGEST_RANGES];
    bool releases_early;
};

__global__ __launch_bounds__(THREADS,
                             RESIDENT) void digest_ranges(const __grid_constant__ digest_job job) {
    int number = 0;
#pragma unroll
    for (int i = 1; i < MAX_DIGEST_RANGES; i++)
        number += blockIdx.x >= job.ranges[i].first_block;
    const auto &range = job.ranges[number];
    await_inputs(job.releases_early);
    uint64_t sum = 0;
#pragma unroll 1
    for (uint32_t at = (blockIdx.x - range.first_block) * TURN_PIECES + threadIdx.x;
         at < range.pieces; at += range.blocks * TURN_PIECES) {
        uint4 pieces[LOADS];
#pragma unroll
        for (int i = 0; i < LOADS; i++)
            pieces[i] = load_fresh(range.memory + min(at + i * THREADS, range.pieces - 1));
#pragma unroll
        for (int i = 0; i < LOADS; i++) {
            uint64_t term = piece_digest(range.key, size_t(at) + i * THREADS, pieces[i]);
            sum += at + i * THREADS < range.pieces ? term : 0;
        }
    }
    sum = block_reduce<THREADS>(sum);
    if (threadIdx.x == 0)
        add_to_digest(range.digest, sum);
}

} // namespace

void digest_cuda(device *gpu, const digest_args *args) {
    size_t pieces = 0;
    for (const auto &range : args->ranges)
        pieces += range.bytes / 16;
    INVARIANT(pieces <= INT32_MAX);
    /* Each range rounds its share up, for which the wave leaves room. */
    int wave = max_i32(RESIDENT * gpu->multiprocessors - MAX_DIGEST_RANGES, 1);
    size_t block_pieces = round_up(pieces / wave + 1, TURN_PIECES);
    digest_job job = {.releases_early = gpu->launch_order.releases_early};
    uint32_t blocks = 0;
    for (int i = 0; i < MAX_DIGEST_RANGES; i++) {
        const auto &[memory, bytes, digest, number] = args->ranges[i];
        job.ranges[i] = {static_cast<const uint4 *>(memory),
                         digest,
                         digest_key_of(number, args->first_row),
                         uint32_t(bytes / 16),
                         blocks,
                         uint32_t(round_up(bytes / 16, block_pieces) / block_pieces)};
        blocks += job.ranges[i].blocks;
    }
    launch(gpu, digest_ranges, blocks, THREADS, job);
}
