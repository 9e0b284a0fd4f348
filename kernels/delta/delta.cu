/* Carries the state through a span's prepared chunks (see chunk.cuh), then normalises the outputs.
 * A warp holds 16 value rows of the transposed state as float32 MMA results, and rounds a copy to
 * bf16 to use it as an operand. */
#include "kernels/delta/chunk.cuh"

namespace {

constexpr int THREADS = 128, BLOCK_VALUES = 16 * THREADS / WARP, STAGES = 4;

using state_rows = float[KDA_DIM / 8][4];
using token_sums = float[2][4]; /* 16 values by 16 tokens */

/* Calls visit(the pair in memory, the pair in registers) for the lane's part of the state. */
template <class Visit>
__device__ void each_state_pair(float *stored, state_rows &state, Visit visit) {
#pragma unroll
    for (int tile = 0; tile < KDA_DIM / 8; tile++)
#pragma unroll
        for (int half = 0; half < 2; half++)
            visit(*reinterpret_cast<float2 *>(stored + (lane_g() + 8 * half) * KDA_DIM + 8 * tile +
                                              2 * lane_t()),
                  &state[tile][2 * half]);
}

__device__ void add_product(token_sums &sums, uint4 a, const bf16 *tokens, int stride) {
    uint4 b = load_tile<quarters::across_first>(tokens, stride);
    mma(sums[0], a, b.x, b.y);
    mma(sums[1], a, b.z, b.w);
}

/* Adds O to `outputs` and returns U, both transposed. */
__device__ uint4 read_state(const prepared_chunk &chunk, const state_rows &state, int first_value,
                            token_sums &outputs) {
    token_sums errors = {}, updates = {};
#pragma unroll
    for (int step = 0; step < KDA_DIM / 16; step++) {
        uint4 a = sums_as_operand(state[2 * step], state[2 * step + 1]);
        add_product(errors, a, &chunk.decayed_k[0][16 * step], TOKEN_STRIDE);
        add_product(outputs, a, &chunk.decayed_q[0][16 * step], TOKEN_STRIDE);
    }
    uint4 v = load_tile<quarters::across_first, true>(&chunk.v[0][first_value], TOKEN_STRIDE);
    uint32_t pairs[4] = {v.x, v.y, v.z, v.w};
#pragma unroll
    for (int i = 0; i < 4; i++) {
        float *error = &errors[i / 2][i % 2 * 2];
        error[0] = low_of(pairs[i]) - error[0];
        error[1] = high_of(pairs[i]) - error[1];
    }
    add_product(updates, sums_as_operand(errors[0], errors[1]), chunk.solved[0], SQUARE_STRIDE);
    uint4 u = sums_as_operand(updates[0], updates[1]);
    add_product(outputs, u, chunk.attention[0], SQUARE_STRIDE);
    return u;
}

__device__ void advance_state(const prepared_chunk &chunk, state_rows &state, uint4 u) {
#pragma unroll
    for (int tile = 0; tile < KDA_DIM / 8; tile++) {
        float2 decay = *reinterpret_cast<const float2 *>(&chunk.decay[8 * tile + 2 * lane_t()]);
#pragma unroll
        for (int i = 0; i < 4; i++)
            state[tile][i] *= i % 2 ? decay.y : decay.x;
    }
#pragma unroll
    for (int step = 0; step < KDA_DIM / 16; step++) {
        uint4 b =
            load_tile<quarters::down_first, true>(&chunk.closing_k[0][16 * step], TOKEN_STRIDE);
        mma(state[2 * step], u, b.x, b.y);
        mma(state[2 * step + 1], u, b.z, b.w);
    }
}

__device__ void write_outputs(const delta_args &args, const span &s, int start, int column,
                              const token_sums &outputs) {
#pragma unroll
    for (int i = 0; i < 4; i++) {
        const float *sum = &outputs[i / 2][i % 2 * 2];
        uint32_t pair = transpose_8x8(pack_pair(sum[0], sum[1]));
        int r = start + i / 2 * 8 + lane_g() - s.position;
        if (r >= 0 && r < s.rows)
            *reinterpret_cast<uint32_t *>(static_cast<bf16 *>(args.output) +
                                          size_t(s.first_row + r) * args.heads * KDA_DIM + column +
                                          i % 2 * 8 + 2 * lane_t()) = pair;
    }
}

__global__ __launch_bounds__(THREADS) void scan_chunks(const __grid_constant__ delta_args args) {
    auto &stages = shared_as<prepared_chunk[STAGES]>();
    await_inputs();
    const span s = args.batch.spans[blockIdx.z];
    int head = blockIdx.y, first_value = blockIdx.x * BLOCK_VALUES + 16 * warp_index();
    int chunks = span_chunks(&s);
    auto fetch = [&](int chunk) {
        if (chunk < chunks)
            block_copy_async<THREADS>(&stages[chunk % STAGES],
                                      static_cast<const prepared_chunk *>(args.workspace) +
                                          size_t(s.first_chunk + chunk) * args.heads + head,
                                      sizeof(prepared_chunk));
        commit_copies();
    };
    for (int chunk = 0; chunk < STAGES - 1; chunk++)
        fetch(chunk);

    float *stored = delta_slot_of(&args, s.slot).states + (head * KDA_DIM + first_value) * KDA_DIM;
    state_rows state = {};
    if (s.state_from > 0)
        each_state_pair(stored, state, [](float2 memory, float *pair) {
            pair[0] = memory.x;
            pair[1] = memory.y;
        });
    for (int chunk = 0; chunk < chunks; chunk++) {
        await_copies<STAGES - 2>();
        __syncthreads();
        fetch(chunk + STAGES - 1);
        int start = s.state_from + chunk * DELTA_CHUNK;
        token_sums outputs = {};
        uint4 u = read_state(stages[chunk % STAGES], state, first_value, outputs);
        advance_state(stages[chunk % STAGES], state, u);
        write_outputs(args, s, start, head * KDA_DIM + first_value, outputs);
        if (start + DELTA_CHUNK == s.state_to)
            each_state_pair(stored, state, [](float2 &memory, const float *pair) {
                memory = {pair[0], pair[1]};
            });
    }
}

__device__ void keep_row(const delta_args &args, const span &s, int position, int column) {
    delta_slot slot = delta_slot_of(&args, s.slot);
    delta_row row = delta_row_at(&args, &s, position, sizeof(bf16));
    int width = delta_width(&args), place = position % RING_ROWS;
#pragma unroll
    for (int i = 0; i < DELTA_INPUTS; i++)
        if (int at = column + i * args.heads * KDA_DIM; at < width)
            store16(static_cast<bf16 *>(slot.inputs) + place * width + at,
                    load16(static_cast<const bf16 *>(row.inputs) + at));
    if (column % KDA_DIM == 0)
        slot.betas[place * args.heads + column / KDA_DIM] = row.betas[column / KDA_DIM];
}

/* Half a warp a head. The ring is written here, once nothing reads it any more. */
__global__ __launch_bounds__(THREADS) void finish_rows(const __grid_constant__ delta_args args) {
    await_inputs();
    int column = 8 * (blockIdx.y * THREADS + threadIdx.x);
    bool real = column < args.heads * KDA_DIM;
    size_t at = size_t(blockIdx.x) * args.heads * KDA_DIM + column;
    bf16 *output = static_cast<bf16 *>(args.output) + at;
    octet o = real ? load_octet(output) : octet{};
    octet gate = real ? load_octet(static_cast<const bf16 *>(args.output_gate) + at) : octet{};
    row_place place = args.batch.places[blockIdx.x];
    float squares = warp_reduce<KDA_DIM / 8>(add_squares(0, o));
    if (!real)
        return;
    o = weighted(o, rsqrtf(squares / KDA_DIM + args.norm_eps),
                 args.weights.norm + column % KDA_DIM);
#pragma unroll
    for (int i = 0; i < 8; i++)
        o[i] *= sigmoid(gate[i]) * (args.rule == RULE_KDA ? 1 : gate[i]);
    store16(output, pack(o));
    if (const span s = args.batch.spans[place.span]; delta_keeps_row(&s, place.position))
        keep_row(args, s, place.position, column);
}

} // namespace

size_t delta_workspace_bytes_cuda(int32_t chunks, int32_t heads) {
    return size_t(chunks) * heads * sizeof(prepared_chunk);
}

void delta_cuda(device *gpu, const delta_args *args) {
    prepare_chunks(gpu, *args);
    launch(gpu, scan_chunks, dim3(KDA_DIM / BLOCK_VALUES, args->heads, args->batch.span_count),
           THREADS, *args, STAGES * sizeof(prepared_chunk));
    launch(gpu, finish_rows, dim3(args->batch.rows, ceil_div(args->heads * KDA_DIM, 8 * THREADS)),
           THREADS, *args);
}
