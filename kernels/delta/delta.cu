/* One kernel does the whole delta rule, so that nothing but its inputs and outputs crosses
 * memory.
 *
 * Tiling: tokens go in chunks of 16. A long span takes a cluster a head, in which producer
 * blocks prepare chunks and push them into the pipeline of one consumer block, which scans and
 * finishes them. Short spans take one block a head.
 *
 * Order of sums: see chunk.cuh. Both kernels run the same code on a chunk. */
#include "kernels/delta/prepare.cuh"
#include "kernels/delta/scan.cuh"
#include "kernels/rowwise/quantise.cuh"

namespace {

constexpr int THREADS = SCAN_WARPS * WARP + TEAM_THREADS;
constexpr int BLOCK_TEAMS = THREADS / TEAM_THREADS, BLOCKS = 3, TEAMS = (BLOCKS - 1) * BLOCK_TEAMS,
              SLOTS = 5;

/* This takes ROWS of a chunk's outputs from the scan to memory, half a warp a row. */
template <int ROWS>
class output_rows {
  public:
    __device__ output_rows(const delta_task &task, int chunk, int first)
        : task(task), first(first + lane_index() / 16),
          in_span(task.start_of(chunk) + this->first - task.s.position) {
#pragma unroll
        for (int i = 0; i < ROWS / 2; i++)
            gates[i] = real(i)
                           ? load16(static_cast<const bf16 *>(task.args.output_gate) + offset(i))
                           : uint4{};
    }

    __device__ void read(const prepared_chunk &chunk) {
#pragma unroll
        for (int i = 0; i < ROWS / 2; i++)
            outputs[i] = load16(&chunk.values[first + 2 * i][column]);
    }

    /* sigmoid(x) is (1 + tanh(x / 2)) / 2. */
    template <delta_rule RULE, dtype OUTPUT>
    __device__ void write(const octet &weights) const {
#pragma unroll
        for (int i = 0; i < ROWS / 2; i++) {
            octet o = unpack(outputs[i]), gate = unpack(gates[i]);
            float scale = 0.5F * rsqrtf(warp_reduce<16>(add_squares(0, o)) * (1.0F / KDA_DIM) +
                                        task.args.norm_eps);
#pragma unroll
            for (int c = 0; c < 8; c++)
                o[c] *= (RULE == RULE_KDA ? scale : scale * gate[c]) *
                        fmaf(fast_tanh(0.5F * gate[c]), weights[c], weights[c]);
            if constexpr (OUTPUT == DTYPE_MXFP8)
                store_mxfp8_run(static_cast<mxfp8_run *>(task.args.output) + offset(i) / RUN_VALUES,
                                unpack(pack(o)), real(i));
            else if (real(i))
                store16(static_cast<bf16 *>(task.args.output) + offset(i), pack(o));
        }
    }

  private:
    const delta_task &task;
    const int first, in_span, column = lane_index() % 16 * 8;
    const int width = task.args.heads * KDA_DIM;
    const ptrdiff_t origin =
        kept(ptrdiff_t(task.s.first_row + in_span) * width + task.head * KDA_DIM + column);
    uint4 gates[ROWS / 2], outputs[ROWS / 2];

    __device__ bool real(int i) const {
        return unsigned(in_span + 2 * i) < unsigned(task.s.rows);
    }

    __device__ ptrdiff_t offset(int i) const {
        return origin + 2 * i * width;
    }
};

__device__ octet norm_weights(const delta_args &args) {
    return load_octet(args.weights.norm + lane_index() % 16 * 8);
}

/* Writes the slot's tail buffer, which nothing may read any more. A warp takes an input. */
template <delta_rule RULE>
__device__ void keep_rows(const delta_task &task, int warp, int warps) {
    const span &s = task.s;
    int input = warp % DELTA_INPUTS, channel = 4 * lane_index();
    for (int position = max(s.position, delta_first_kept(&s)) + warp / DELTA_INPUTS;
         position < span_end(&s); position += warps / DELTA_INPUTS) {
        auto *from = static_cast<const bf16 *>(
                         delta_row_at(&task.args, &s, &task.kept, position, sizeof(bf16))) +
                     delta_column(&task.args, delta_input(input), task.head);
        bf16 *to = static_cast<bf16 *>(task.kept.inputs) +
                   (position % TAIL_ROWS * DELTA_INPUTS + input) * KDA_DIM;
        if (RULE == RULE_KDA || input != DELTA_FORGET)
            *reinterpret_cast<uint2 *>(to + channel) =
                *reinterpret_cast<const uint2 *>(from + channel);
        else if (channel == 0)
            *to = *from;
        if (input == 0 && channel == 0)
            task.kept.betas[position % TAIL_ROWS] =
                *delta_beta_at(&task.args, &s, &task.kept, task.head, position);
    }
}

/* Prefetches what a short span will read of its tail buffers. One warp calls this. */
__device__ void prefetch_tails(const delta_task &task) {
    constexpr uint32_t ROW_BYTES = DELTA_INPUTS * KDA_DIM * sizeof(bf16);
    uint32_t position = task.s.position - 1 - lane_index();
    if (int(position) >= task.s.state_from - (CONV_TAPS - 1))
        prefetch_to_l2(static_cast<char *>(task.kept.inputs) + position % TAIL_ROWS * ROW_BYTES,
                       ROW_BYTES);
    if (lane_index() == 0)
        prefetch_to_l2(task.kept.betas, TAIL_ROWS * sizeof(float));
}

/* The state is read, and a chunk that lies wholly in the tail buffer is run, under the kernel
 * before.
 */
template <delta_rule RULE, dtype OUTPUT>
__global__ __launch_bounds__(THREADS) void delta_in_block(const __grid_constant__ delta_args args) {
    constexpr int WARP_ROWS = DELTA_CHUNK / TEAM_WARPS;
    auto &shared = shared_as<team_storage>();
    __shared__ mbarrier prepared, scanned;
    delta_task task = {args}; /* spans are the host's work */
    if (task.chunks == 0)     /* The blocks of a span that has rows keep the launch order. */
        return;
    if (threadIdx.x == 0) {
        prepared.init(TEAM_THREADS);
        scanned.init(SCAN_WARPS * WARP);
    }
    __syncthreads();
    int warp = uniform_warp_index() - SCAN_WARPS;
    if (warp < 0) {
        if (warp == -SCAN_WARPS)
            prefetch_tails(task);
        int taken = 0;
        auto acquire = [&]() -> prepared_chunk & {
            prepared.await(taken++ % 2);
            return shared.chunk;
        };
        state_rows().scan(task, acquire, [] { scanned.arrive(); });
        await_inputs();
        return keep_rows<RULE>(task, warp + SCAN_WARPS, SCAN_WARPS);
    }
    chunk_team<RULE> team(args, shared, 0);
    octet weights = norm_weights(args);
    for (int chunk = 0; chunk < task.chunks; chunk++) {
        if (chunk == (task.s.position - task.s.state_from) / DELTA_CHUNK)
            await_inputs();
        team.fetch(task, chunk);
        output_rows<WARP_ROWS> rows(task, chunk, WARP_ROWS * warp);
        team.prepare(args, [] {});
        prepared.arrive();
        scanned.await(chunk % 2);
        rows.read(shared.chunk);
        rows.write<RULE, OUTPUT>(weights);
    }
}

struct cluster_storage {
    union {
        prepared_chunk pipeline[SLOTS];
        team_storage teams[BLOCK_TEAMS];
    };
    mbarrier filled[SLOTS], scanned[SLOTS], sent[BLOCK_TEAMS], room[BLOCK_TEAMS];
};

/* Teams take the chunks in turn. */
__device__ void tell_team(mbarrier (&mbarriers)[BLOCK_TEAMS], int chunk) {
    mbarriers[chunk % TEAMS / (BLOCKS - 1)].arrive_in_block(1 + chunk % (BLOCKS - 1));
}

template <delta_rule RULE>
__device__ void prepare_chunks(const delta_task &task, cluster_storage &shared) {
    int number = uniform_warp_index() / TEAM_WARPS, first = number * (BLOCKS - 1) + blockIdx.x - 1;
    chunk_team<RULE> team(task.args, shared.teams[number], number);
    team.fetch(task, first);
    for (int chunk = first, turn = 0; chunk < task.chunks; chunk += TEAMS, turn++) {
        team.prepare(task.args, [&] { shared.sent[number].await((turn + 1) % 2); });
        fence_before_bulk();
        team.fetch(task, chunk + TEAMS);
        team_sync<TEAM_THREADS>(1 + number);
        if (threadIdx.x % TEAM_THREADS == 0) {
            shared.room[number].await((turn + (first < SLOTS)) % 2);
            shared.filled[chunk % SLOTS].arrive_with_push(0, &shared.pipeline[chunk % SLOTS],
                                                          &shared.teams[number].chunk,
                                                          sizeof(prepared_chunk));
        }
        __syncwarp();
    }
}

__device__ void scan_chunks(const delta_task &task, cluster_storage &shared) {
    pipeline_cursor<SLOTS> cursor;
    auto acquire = [&]() -> prepared_chunk & {
        shared.filled[cursor.slot].await(cursor.parity);
        return shared.pipeline[cursor.slot];
    };
    state_rows().scan(task, acquire, [&] {
        shared.scanned[cursor.slot].arrive();
        cursor.advance();
    });
}

template <delta_rule RULE, dtype OUTPUT>
__device__ void finish_chunks(const delta_task &task, cluster_storage &shared) {
    octet weights = norm_weights(task.args);
    for (int chunk = uniform_warp_index() - SCAN_WARPS; chunk < task.chunks; chunk += TEAM_WARPS) {
        output_rows<DELTA_CHUNK> rows(task, chunk, 0);
        shared.filled[chunk % SLOTS].await(chunk / SLOTS % 2);
        if (lane_index() == 0)
            tell_team(shared.sent, chunk);
        shared.scanned[chunk % SLOTS].await(chunk / SLOTS % 2);
        rows.read(shared.pipeline[chunk % SLOTS]);
        fence_before_bulk();
        __syncwarp();
        if (lane_index() == 0)
            tell_team(shared.room, chunk + SLOTS);
        rows.write<RULE, OUTPUT>(weights);
    }
}

template <delta_rule RULE, dtype OUTPUT>
__global__
__launch_bounds__(THREADS) void delta_in_cluster(const __grid_constant__ delta_args args) {
    auto &shared = shared_as<cluster_storage>();
    if (threadIdx.x < SLOTS) {
        shared.filled[threadIdx.x].init(1);
        shared.scanned[threadIdx.x].init(SCAN_WARPS * WARP);
        if (threadIdx.x < BLOCK_TEAMS) {
            shared.sent[threadIdx.x].init(1);
            shared.room[threadIdx.x].init(1);
        }
        fence_before_bulk();
    }
    cluster_arrive();
    cluster_wait();
    await_inputs();
    delta_task task = {args};
    if (task.chunks == 0)
        return;
    if (blockIdx.x > 0)
        prepare_chunks<RULE>(task, shared);
    else if (uniform_warp_index() < SCAN_WARPS)
        scan_chunks(task, shared);
    else
        finish_chunks<RULE, OUTPUT>(task, shared);
    __syncwarp();
    cluster_arrive();
    cluster_wait();
    keep_rows<RULE>(task, (blockIdx.x * THREADS + threadIdx.x) / WARP, BLOCKS * THREADS / WARP);
}

template <delta_rule RULE, dtype OUTPUT>
void launch_rule(device *gpu, const delta_args &args) {
    int spans = args.batch.span_count;
    if (args.batch.chunks <= 3 * spans)
        launch(gpu, delta_in_block<RULE, OUTPUT>, dim3(1, args.heads, spans), THREADS, args,
               sizeof(team_storage));
    else
        launch(gpu, delta_in_cluster<RULE, OUTPUT>, dim3(BLOCKS, args.heads, spans), THREADS, args,
               sizeof(cluster_storage), BLOCKS);
}

} // namespace

void delta_cuda(device *gpu, const delta_args *args) {
    if (args->rule == RULE_GATED_DELTANET)
        launch_rule<RULE_GATED_DELTANET, DTYPE_BF16>(gpu, *args);
    else if (args->mxfp8_output)
        launch_rule<RULE_KDA, DTYPE_MXFP8>(gpu, *args);
    else
        launch_rule<RULE_KDA, DTYPE_BF16>(gpu, *args);
}
