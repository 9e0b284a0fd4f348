/* A block serves one channel. Each access to the mailbox is a round trip to the host's memory, so
 * the kernel is built to make few of them one after another: each other rank's flag is watched by a
 * warp of its own, and a thread asks for all ranks' data before it stores any. */
#include "kernels/device/cuda/launch.cuh"
#include "kernels/device/cuda/reduce.cuh"

namespace {

constexpr int THREADS = 256;
constexpr int PIECES_IN_FLIGHT = 4;   /* for each thread and shard */
constexpr int POLLS_FOR_A_CHECK = 64; /* Reading the abort word is a round trip too. */

struct gather_job : oneshot_gather_args {
    uint32_t span;
    bool releases_next;
};

__device__ uint64_t now_ns() {
    uint64_t ns;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(ns));
    return ns;
}

/* After a barrier, this orders the whole block's stores before the flag. */
__device__ void raise_flag(mailbox_slot *slot, uint64_t flag) {
    asm volatile("st.release.sys.global.u64 [%0], %1;" ::"l"(&slot->flag), "l"(flag) : "memory");
}

__device__ uint64_t read_flag(const mailbox_slot *slot) {
    uint64_t flag;
    asm volatile("ld.acquire.sys.global.u64 %0, [%1];" : "=l"(flag) : "l"(&slot->flag) : "memory");
    return flag;
}

__device__ gather_outcome await_flag(const gather_job &job, const mailbox_slot *slot,
                                     uint64_t due) {
    for (uint64_t start_ns = now_ns();;) {
        bool is_late = int64_t(now_ns() - start_ns) > 1000 * job.timeout_us;
#pragma unroll 1
        for (int poll = 0; poll < POLLS_FOR_A_CHECK; poll++) {
            uint64_t flag = read_flag(slot);
            if (flag_sequence(flag) == flag_sequence(due))
                return flag == due ? GATHER_ARRIVED : GATHER_WRONG_SIZE;
        }
        if (*static_cast<volatile uint32_t *>(&job.signals->abort))
            return GATHER_ABORTED;
        if (is_late)
            return GATHER_TIMED_OUT;
    }
}

__device__ uint4 *stretch_of(const gather_job &job, int rank) {
    return reinterpret_cast<uint4 *>(static_cast<char *>(job.buffer) + rank * job.stride_bytes +
                                     blockIdx.x * job.span);
}

__device__ uint32_t bytes_of(const gather_job &job, int rank) {
    return channel_bytes(job.shard_bytes[rank], job.span, blockIdx.x);
}

__device__ uint4 *data_of(const gather_job &job, int rank, uint64_t sequence) {
    return reinterpret_cast<uint4 *>(
        mailbox_slot_of(job.mailbox, rank, blockIdx.x, sequence)->data);
}

/* Loads this thread's pieces from number `first` on. Whatever a cache has of them is stale. */
__device__ void load_pieces(uint4 (&pieces)[PIECES_IN_FLIGHT], const uint4 *from, uint32_t first,
                            uint32_t count) {
#pragma unroll
    for (int i = 0; i < PIECES_IN_FLIGHT; i++)
        if (first + i * THREADS < count)
            pieces[i] = __ldcv(from + first + i * THREADS);
}

__device__ void store_pieces(const uint4 (&pieces)[PIECES_IN_FLIGHT], uint4 *to, uint32_t first,
                             uint32_t count) {
#pragma unroll
    for (int i = 0; i < PIECES_IN_FLIGHT; i++)
        if (first + i * THREADS < count)
            to[first + i * THREADS] = pieces[i];
}

/* The first thread of warp r waits for rank r. Returns false in a thread whose wait has failed. */
__device__ bool await_shards(const gather_job &job, uint64_t sequence) {
    int rank = threadIdx.x / WARP;
    if (threadIdx.x % WARP != 0 || rank >= job.ranks || rank == job.rank)
        return true;
    gather_outcome outcome =
        await_flag(job, mailbox_slot_of(job.mailbox, rank, blockIdx.x, sequence),
                   mailbox_flag(sequence, bytes_of(job, rank)));
    if (outcome != GATHER_ARRIVED) {
        job.progress->has_failed = true;
        job.signals->outcomes[rank] = outcome;
    }
    return outcome == GATHER_ARRIVED;
}

__device__ void land_shards(const gather_job &job, uint64_t sequence) {
    int peers[MAX_RANKS - 1];
    uint32_t counts[MAX_RANKS - 1];
#pragma unroll
    for (int i = 0; i < MAX_RANKS - 1; i++) {
        peers[i] = i + (i >= job.rank);
        counts[i] = peers[i] < job.ranks ? bytes_of(job, peers[i]) / 16 : 0;
    }
#pragma unroll 1
    for (uint32_t first = threadIdx.x; first < job.span / 16; first += PIECES_IN_FLIGHT * THREADS) {
        uint4 pieces[MAX_RANKS - 1][PIECES_IN_FLIGHT];
#pragma unroll
        for (int i = 0; i < MAX_RANKS - 1; i++)
            load_pieces(pieces[i], data_of(job, peers[i], sequence), first, counts[i]);
#pragma unroll
        for (int i = 0; i < MAX_RANKS - 1; i++)
            store_pieces(pieces[i], stretch_of(job, peers[i]), first, counts[i]);
    }
}

__global__ __launch_bounds__(THREADS) void gather_channel(const __grid_constant__ gather_job job) {
    await_earlier();
    if (job.releases_next)
        let_next_start();
    /* The first pieces are on their way while the gather's number is read. */
    uint32_t count = bytes_of(job, job.rank) / 16, first = threadIdx.x;
    uint4 pieces[PIECES_IN_FLIGHT];
    load_pieces(pieces, stretch_of(job, job.rank), first, count);
    uint64_t sequence = __ldcg(&job.progress->sequences[blockIdx.x]) + 1;
    if (__syncthreads_or(__ldcg(&job.progress->has_failed)))
        return;
#pragma unroll 1
    while (first < count) {
        store_pieces(pieces, data_of(job, job.rank, sequence), first, count);
        first += PIECES_IN_FLIGHT * THREADS;
        load_pieces(pieces, stretch_of(job, job.rank), first, count);
    }
    __syncthreads();
    if (threadIdx.x == 0) {
        raise_flag(mailbox_slot_of(job.mailbox, job.rank, blockIdx.x, sequence),
                   mailbox_flag(sequence, 16 * count));
        job.progress->sequences[blockIdx.x] = sequence;
    }
    /* Polls that began sooner would hold up the flag's fence, by 3 us at four ranks on an H100. */
    __syncthreads();
    if (__syncthreads_and(await_shards(job, sequence)))
        land_shards(job, sequence);
}

} // namespace

/* The next kernel may read its weights during the wait. But under MPS its waiting blocks could fill
 * the multiprocessors that another rank needs to make its shard. */
void oneshot_gather_cuda(device *gpu, const oneshot_gather_args *args) {
    launch(gpu, gather_channel, gather_channels(args->stride_bytes), THREADS,
           gather_job{*args, channel_span(args->stride_bytes), !gpu->is_under_mps});
}
