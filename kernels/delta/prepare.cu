/* Prepares one head's chunk in a thread block (see chunk.cuh). A thread takes a channel down the 16
 * rows; then one warp forms A, and another L, which it inverts by float32 forward substitution. */
#include "kernels/delta/chunk.cuh"

namespace {

constexpr int THREADS = KDA_DIM, REACH = CONV_TAPS - 1;

/* G reaches -80, so exp(G) times a small q would underflow. Inside a chunk, exp(G_i) is raised and
 * exp(-G_j) lowered by this power of two. */
constexpr float HEADROOM = 0x1p58F;

/* In powers of two: nothing survives it, and larger sums would cost their differences precision. */
constexpr float DEAD_GATE = -150;

struct storage {
    prepared_chunk chunk;
    union {
        bf16 inputs[DELTA_INPUTS][REACH + DELTA_CHUNK][KDA_DIM];
        struct {
            token_tile q, k, inverse_k;
        } raised;
    };
    float squares[THREADS / WARP][2 * DELTA_CHUNK]; /* of q's rows, then k's */
    alignas(16) float lower[DELTA_CHUNK][DELTA_CHUNK];
    float betas[DELTA_CHUNK], head_gates[DELTA_CHUNK];
};

__device__ span span_of_chunk(const batch &step, int chunk) {
    int low = 0, high = step.span_count - 1;
    while (low < high) {
        int middle = (low + high + 1) / 2;
        if (step.spans[middle].first_chunk <= chunk)
            low = middle;
        else
            high = middle - 1;
    }
    return step.spans[low];
}

__device__ void fetch_inputs(storage &shared, const delta_args &args, const span &s, int start) {
    constexpr int PIECES = KDA_DIM / 8, ROW_THREADS = DELTA_INPUTS * PIECES;
    int head = blockIdx.y, input = threadIdx.x % ROW_THREADS / PIECES;
    int column = threadIdx.x % PIECES * 8;
    int source = delta_column(&args, delta_input(input), head) / 8 * 8 + column;
    bool wanted = input != DELTA_FORGET || args.rule == RULE_KDA || column == 0;
    for (int r = threadIdx.x / ROW_THREADS; r < REACH + DELTA_CHUNK; r += THREADS / ROW_THREADS) {
        int position = start - REACH + r;
        bool real = position >= 0 && position < span_end(&s);
        delta_row row = delta_row_at(&args, &s, real ? position : s.position, sizeof(bf16));
        if (wanted)
            copy_async(&shared.inputs[input][r][column],
                       static_cast<const bf16 *>(row.inputs) + source, real);
    }
    commit_copies();
    if (int r = threadIdx.x; r < DELTA_CHUNK)
        shared.betas[r] =
            start + r < span_end(&s)
                ? sigmoid(delta_row_at(&args, &s, start + r, sizeof(bf16)).betas[head])
                : 0;
    await_copies<0>();
    __syncthreads();
}

using channel = float[DELTA_CHUNK];

__device__ void convolve(channel &out, const storage &shared, int input, float4 taps, int rows) {
    float x[REACH + DELTA_CHUNK];
#pragma unroll
    for (int r = 0; r < REACH + DELTA_CHUNK; r++)
        x[r] = bf16_value(shared.inputs[input][r][threadIdx.x]);
#pragma unroll
    for (int r = 0; r < DELTA_CHUNK; r++) {
        float sum =
            fmaf(taps.w, x[r + 3], fmaf(taps.z, x[r + 2], fmaf(taps.y, x[r + 1], taps.x * x[r])));
        out[r] = r < rows ? sum * sigmoid(sum) : 0;
    }
}

/* Ends with a barrier, after which the inputs' memory is free. */
__device__ void set_lengths(storage &shared, channel &q, channel &k) {
    float squares[2 * DELTA_CHUNK];
#pragma unroll
    for (int r = 0; r < DELTA_CHUNK; r++) {
        squares[r] = q[r] * q[r];
        squares[DELTA_CHUNK + r] = k[r] * k[r];
    }
    warp_deal_sums<WARP, 2 * DELTA_CHUNK>(squares);
    int lane = lane_index();
    shared.squares[warp_index()][lane] = squares[0];
    __syncthreads();
    float sum = (shared.squares[0][lane] + shared.squares[1][lane]) +
                (shared.squares[2][lane] + shared.squares[3][lane]);
    float scale = rsqrtf(sum + DELTA_LENGTH_EPS) * (lane < DELTA_CHUNK ? rsqrtf(KDA_DIM) : 1);
#pragma unroll
    for (int r = 0; r < DELTA_CHUNK; r++) {
        q[r] *= __shfl_sync(ALL_LANES, scale, r);
        k[r] *= __shfl_sync(ALL_LANES, scale, DELTA_CHUNK + r);
    }
}

/* G, in powers of two. */
template <delta_rule RULE>
__device__ void sum_gates(channel &gates, storage &shared, const delta_args &args, float rate,
                          float bias) {
    auto forget = [&](int r, int c) {
        return bf16_value(shared.inputs[DELTA_FORGET][REACH + r][c]) + bias;
    };
    float sum = 0, of_row = 0;
    if constexpr (RULE == RULE_GATED_DELTANET)
        of_row =
            fmaxf(-LOG2_E * rate * softplus(forget(lane_index() % DELTA_CHUNK, blockIdx.y % 8)),
                  DEAD_GATE);
#pragma unroll
    for (int r = 0; r < DELTA_CHUNK; r++) {
        if constexpr (RULE == RULE_KDA)
            sum = fmaf(args.gate_lower_bound * LOG2_E, sigmoid(rate * forget(r, threadIdx.x)), sum);
        else
            sum += __shfl_sync(ALL_LANES, of_row, r);
        gates[r] = sum;
        if (RULE == RULE_GATED_DELTANET && threadIdx.x == 0)
            shared.head_gates[r] = sum;
    }
}

/* A gate for each channel must go into the operands of L and A. One for the head comes afterwards.
 */
template <delta_rule RULE>
__device__ void write_channel(storage &shared, const channel &q, const channel &k, const channel &v,
                              const channel &gates) {
    int c = threadIdx.x;
    float last = gates[DELTA_CHUNK - 1];
    shared.chunk.decay[c] = fast_exp2(last);
#pragma unroll
    for (int r = 0; r < DELTA_CHUNK; r++) {
        float decay = fast_exp2(gates[r]), raised = RULE == RULE_KDA ? decay * HEADROOM : 1;
        shared.chunk.decayed_q[r][c] = to_bf16(q[r] * decay);
        shared.chunk.decayed_k[r][c] = to_bf16(k[r] * decay);
        shared.chunk.closing_k[r][c] = to_bf16(k[r] * fast_exp2(last - gates[r]));
        shared.chunk.v[r][c] = to_bf16(v[r]);
        shared.raised.q[r][c] = to_bf16(q[r] * raised);
        shared.raised.k[r][c] = to_bf16(k[r] * raised);
        shared.raised.inverse_k[r][c] =
            to_bf16(RULE == RULE_KDA ? k[r] * fast_inverse(raised) : k[r]);
    }
}

/* Calls emit(i, j, left_i . k_j exp(G_i - G_j), or 0 if j > i) for the calling warp's share of the
 * 16 x 16 pairs. */
template <delta_rule RULE, class Emit>
__device__ void each_product(const storage &shared, const token_tile &left, Emit emit) {
    float sums[2][4] = {};
#pragma unroll
    for (int c = 0; c < KDA_DIM; c += 16) {
        uint4 a = load_tile<quarters::down_first>(&left[0][c], TOKEN_STRIDE);
        uint4 b = load_tile<quarters::across_first>(&shared.raised.inverse_k[0][c], TOKEN_STRIDE);
        mma(sums[0], a, b.x, b.y);
        mma(sums[1], a, b.z, b.w);
    }
#pragma unroll
    for (int at = 0; at < 8; at++) {
        int i = lane_g() + at % 4 / 2 * 8, j = at / 4 * 8 + 2 * lane_t() + at % 2;
        float value = sums[at / 4][at % 4];
        if constexpr (RULE == RULE_GATED_DELTANET)
            value *= fast_exp2(shared.head_gates[i] - shared.head_gates[j]);
        emit(i, j, j <= i ? value : 0);
    }
}

/* Lane j finds column j of T. */
template <delta_rule RULE>
__device__ void solve(storage &shared) {
    each_product<RULE>(shared, shared.raised.k,
                       [&](int i, int j, float value) { shared.lower[i][j] = value; });
    __syncwarp();
    int j = lane_index();
    if (j >= DELTA_CHUNK)
        return;
    float column[DELTA_CHUNK];
#pragma unroll
    for (int i = 0; i < DELTA_CHUNK; i++) {
        float sum = i == j ? 1 : 0;
#pragma unroll
        for (int m = 0; m < i; m++)
            sum = fmaf(-shared.lower[i][m], column[m], sum);
        column[i] = shared.betas[i] * sum;
        shared.chunk.solved[i][j] = to_bf16(column[i]);
    }
}

template <delta_rule RULE>
__global__ __launch_bounds__(THREADS) void prepare_chunk(const __grid_constant__ delta_args args) {
    storage &shared = shared_as<storage>();
    int head = blockIdx.y;
    float4 taps[DELTA_FORGET];
#pragma unroll
    for (int input = 0; input < DELTA_FORGET; input++)
        taps[input] = reinterpret_cast<const float4 *>(
            args.weights.conv)[delta_column(&args, delta_input(input), head) + threadIdx.x];
    float rate = expf(args.weights.a_log[head]),
          bias = args.weights.dt_bias[RULE == RULE_KDA ? head * KDA_DIM + threadIdx.x : head];
    await_inputs();
    span s = span_of_chunk(args.batch, blockIdx.x);
    int start = s.state_from + (blockIdx.x - s.first_chunk) * DELTA_CHUNK;
    int rows = span_end(&s) - start;
    fetch_inputs(shared, args, s, start);

    channel q, k, v, gates;
    convolve(q, shared, DELTA_Q, taps[DELTA_Q], rows);
    convolve(k, shared, DELTA_K, taps[DELTA_K], rows);
    convolve(v, shared, DELTA_V, taps[DELTA_V], rows);
    sum_gates<RULE>(gates, shared, args, rate, bias);
    set_lengths(shared, q, k);
    write_channel<RULE>(shared, q, k, v, gates);
    __syncthreads();

    if (warp_index() == 0)
        solve<RULE>(shared);
    else if (warp_index() == 1)
        each_product<RULE>(shared, shared.raised.q, [&](int i, int j, float value) {
            shared.chunk.attention[i][j] = to_bf16(value);
        });
    __syncthreads();
    auto *out = reinterpret_cast<uint4 *>(static_cast<prepared_chunk *>(args.workspace) +
                                          size_t(blockIdx.x) * args.heads + head);
    for (int at = threadIdx.x; at < int(sizeof(prepared_chunk) / 16); at += THREADS)
        out[at] = reinterpret_cast<const uint4 *>(&shared.chunk)[at];
}

} // namespace

void prepare_chunks(device *gpu, const delta_args &args) {
    launch(gpu,
           args.rule == RULE_KDA ? prepare_chunk<RULE_KDA> : prepare_chunk<RULE_GATED_DELTANET>,
           dim3(args.batch.chunks, args.heads), THREADS, args, sizeof(storage));
}
