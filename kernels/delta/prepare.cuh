/* A team of four warps prepares chunks (see chunk.cuh). A warp takes four rows, and a lane four
 * channels of them. Then one warp forms A, and another L, which it inverts by float32 forward
 * substitution. */
#ifndef KERNELS_DELTA_PREPARE_CUH
#define KERNELS_DELTA_PREPARE_CUH

#include "kernels/delta/chunk.cuh"

constexpr int TEAM_WARPS = 4, TEAM_THREADS = TEAM_WARPS * WARP;

struct team_storage {
    prepared_chunk chunk;
    /* These are the other operands of L and A. KDA's gate for each channel must go into them, so
     * they are the raised q and k, and k over the same factor. A gate for the whole head comes
     * afterwards, so they are then plain. */
    token_tile plain_q, right_k;
    alignas(16) float gate_totals[TEAM_WARPS][KDA_DIM], lower[DELTA_CHUNK][DELTA_CHUNK];
    float betas[DELTA_CHUNK], head_gates[DELTA_CHUNK];
};

template <delta_rule RULE>
class chunk_team {
    static constexpr int ROWS = DELTA_CHUNK / TEAM_WARPS, CHANNELS = KDA_DIM / WARP,
                         REACH = CONV_TAPS - 1;
    /* Nothing survives this gate, which is in powers of two. Larger sums would cost their
     * differences precision. */
    static constexpr float DEAD_GATE = -150;
    using patch = float[ROWS][CHANNELS];

  public:
    /* The constructor reads only weights, so it may come before the wait. */
    __device__ chunk_team(const delta_args &args, team_storage &shared, int number)
        : shared(shared), number(number) {
        int head = blockIdx.y;
#pragma unroll
        for (int input = 0; input < DELTA_INPUTS; input++)
            columns[input] = delta_column(&args, delta_input(input), head);
#pragma unroll
        for (int i = 0; i < DELTA_FORGET * CHANNELS; i++)
            taps[i / CHANNELS][i % CHANNELS] = reinterpret_cast<const float4 *>(
                args.weights.conv)[columns[i / CHANNELS] + channel + i % CHANNELS];
#pragma unroll
        for (int c = 0; c < CHANNELS; c++)
            biases[c] =
                args.weights.dt_bias[RULE == RULE_KDA ? head * KDA_DIM + channel + c : head];
        rate = expf(args.weights.a_log[head]);
    }

    /* Starts reading a chunk's inputs into registers. */
    __device__ void fetch(const delta_task &task, int chunk) {
        const delta_args &args = task.args;
        int first = task.start_of(chunk) + ROWS * warp;
        rows = span_end(&task.s) - first;
#pragma unroll
        for (int r = -REACH; r < ROWS; r++) {
            bool real = first + r >= 0 && r < rows, fresh = first + r >= task.s.position;
            auto *row = static_cast<const bf16 *>(
                delta_row_at(&args, &task.s, &task.kept, first + r, sizeof(bf16)));
#pragma unroll
            for (int input = 0; input < DELTA_INPUTS - (r < 0); input++) {
                const bf16 *from = row + (fresh ? columns[input] : input * KDA_DIM);
                if (RULE == RULE_KDA || input != DELTA_FORGET)
                    raw[input][REACH + r] =
                        real ? *reinterpret_cast<const uint2 *>(from + channel) : uint2{};
                else
                    raw[input][REACH + r].x = real ? *from : 0;
            }
        }
        beta = lane_index() < min(rows, ROWS)
                   ? *delta_beta_at(&args, &task.s, &task.kept, task.head, first + lane_index())
                   : -INFINITY;
    }

    /* Prepares the fetched chunk, and calls await_storage() before it writes the team's chunk. */
    template <class Await>
    __device__ void prepare(const delta_args &args, Await await_storage) {
        patch q, k, v, gates;
        sum_gates(gates, args.gate_lower_bound);
        convolve(q, DELTA_Q);
        convolve(k, DELTA_K);
        convolve(v, DELTA_V);
        set_lengths(q, k);
        await_storage();
        team_sync<TEAM_THREADS>(1 + number);
        write_rows(q, k, v, gates);

        team_sync<TEAM_THREADS>(1 + number);
        if (warp == number)
            solve();
        else if (warp == TEAM_WARPS - 1)
            each_product(RULE == RULE_KDA ? shared.chunk.raised_q : shared.plain_q,
                         [&](int i, int j, float value) {
                             shared.chunk.attention[i][j] = pack_halves(value, 0);
                         });
    }

  private:
    team_storage &shared;
    const int number, warp = uniform_warp_index() % TEAM_WARPS, channel = CHANNELS * lane_index();
    int columns[DELTA_INPUTS], rows;
    float4 taps[DELTA_FORGET][CHANNELS];
    float biases[CHANNELS], rate, beta;
    uint2 raw[DELTA_INPUTS][REACH + ROWS];

    __device__ float input_value(int input, int r, int c) const {
        uint32_t pair = c < 2 ? raw[input][REACH + r].x : raw[input][REACH + r].y;
        return c % 2 ? high_of(pair) : low_of(pair);
    }

    /* Sums the warp's rows of G, in powers of two. */
    __device__ void sum_gates(patch &gates, float lower_bound) {
#pragma unroll
        for (int i = 0; i < ROWS * CHANNELS; i++) {
            int r = i / CHANNELS, c = i % CHANNELS;
            float before = r > 0 ? gates[r - 1][c] : 0,
                  forget = input_value(DELTA_FORGET, r, RULE == RULE_KDA ? c : 0) + biases[c];
            if constexpr (RULE == RULE_KDA)
                gates[r][c] = fmaf(lower_bound * LOG2_E, sigmoid(rate * forget), before);
            else
                gates[r][c] = c > 0 ? gates[r][0]
                                    : before + fmaxf(-LOG2_E * rate * softplus(forget), DEAD_GATE);
        }
        const float *totals = gates[ROWS - 1];
        *reinterpret_cast<float4 *>(&shared.gate_totals[warp][channel]) = {totals[0], totals[1],
                                                                           totals[2], totals[3]};
    }

    __device__ void convolve(patch &out, int input) const {
#pragma unroll
        for (int i = 0; i < ROWS * CHANNELS; i++) {
            int r = i / CHANNELS, c = i % CHANNELS;
            auto x = [&](int back) { return input_value(input, r - back, c); };
            float4 w = taps[input][c];
            float sum = fmaf(w.w, x(0), fmaf(w.z, x(1), fmaf(w.y, x(2), w.x * x(3))));
            out[r][c] = sum * sigmoid(sum);
        }
    }

    /* Rows that are not there get length 0. */
    __device__ void set_lengths(patch &q, patch &k) const {
        float squares[2 * ROWS] = {};
#pragma unroll
        for (int i = 0; i < 2 * ROWS * CHANNELS; i++) {
            float x = (i < ROWS * CHANNELS ? q : k)[i / CHANNELS % ROWS][i % CHANNELS];
            squares[i / CHANNELS] = fmaf(x, x, squares[i / CHANNELS]);
        }
        warp_deal_sums<2 * ROWS, 2 * ROWS>(squares);
        float sum = squares[0] + __shfl_xor_sync(ALL_LANES, squares[0], 8);
        sum += __shfl_xor_sync(ALL_LANES, sum, 16);
        float scale = rsqrtf(sum + DELTA_LENGTH_EPS) * (lane_index() < ROWS ? rsqrtf(KDA_DIM) : 1);
        scale = lane_index() % ROWS < rows ? scale : 0;
#pragma unroll
        for (int r = 0; r < ROWS; r++) {
            float of_q = __shfl_sync(ALL_LANES, scale, r),
                  of_k = __shfl_sync(ALL_LANES, scale, ROWS + r);
#pragma unroll
            for (int c = 0; c < CHANNELS; c++) {
                q[r][c] *= of_q;
                k[r][c] *= of_k;
            }
        }
    }

    template <auto PACK = pack_pair, class Value>
    __device__ void write_row(token_tile &tile, int r, Value value) {
        *reinterpret_cast<uint2 *>(&tile[ROWS * warp + r][channel]) = {PACK(value(0), value(1)),
                                                                       PACK(value(2), value(3))};
    }

    __device__ void write_rows(const patch &q, const patch &k, const patch &v, const patch &gates) {
        float before[CHANNELS] = {}, last[CHANNELS] = {}, closing[CHANNELS];
#pragma unroll
        for (int other = 0; other < TEAM_WARPS; other++) {
            alignas(16) float totals[CHANNELS];
            store16(totals, load16(&shared.gate_totals[other][channel]));
#pragma unroll
            for (int c = 0; c < CHANNELS; c++) {
                before[c] = other == warp ? last[c] : before[c];
                last[c] += totals[c];
            }
        }
#pragma unroll
        for (int c = 0; c < CHANNELS; c++)
            closing[c] = fast_exp2(last[c]);
        if (warp == 0)
            *reinterpret_cast<float4 *>(&shared.chunk.decay[channel]) = {closing[0], closing[1],
                                                                         closing[2], closing[3]};
        if (lane_index() < ROWS)
            shared.betas[ROWS * warp + lane_index()] = sigmoid(beta);
#pragma unroll
        for (int r = 0; r < ROWS; r++) {
            float raised[CHANNELS], right[CHANNELS];
#pragma unroll
            for (int c = 0; c < CHANNELS; c++) {
                raised[c] = RULE == RULE_KDA || c == 0
                                ? fast_exp2(before[c] + gates[r][c]) * HEADROOM
                                : raised[0];
                right[c] = RULE == RULE_KDA ? k[r][c] * fast_inverse(raised[c]) : k[r][c];
            }
            write_row(shared.chunk.raised_q, r, [&](int c) { return q[r][c] * raised[c]; });
            write_row(shared.chunk.raised_k, r, [&](int c) { return k[r][c] * raised[c]; });
            write_row(shared.chunk.values, r, [&](int c) { return v[r][c]; });
            write_row(shared.right_k, r, [&](int c) { return right[c]; });
            if constexpr (RULE == RULE_KDA) {
                write_row<pack_halves>(shared.chunk.closing_k, r,
                                       [&](int c) { return right[c] * (closing[c] * HEADROOM); });
            } else {
                float gate = before[0] + gates[r][0], rest = fast_exp2(last[0] - gate);
                write_row<pack_halves>(shared.chunk.closing_k, r,
                                       [&](int c) { return k[r][c] * rest; });
                write_row(shared.plain_q, r, [&](int c) { return q[r][c]; });
                if (lane_index() == 0)
                    shared.head_gates[ROWS * warp + r] = gate;
            }
        }
    }

    /* Calls emit(i, j, left_i . k_j exp(G_i - G_j), or 0 if j > i) for the lane's share of the
     * pairs. */
    template <class Emit>
    __device__ void each_product(const token_tile &left, Emit emit) const {
        float sums[2][4] = {};
#pragma unroll
        for (int c = 0; c < KDA_DIM; c += 16) {
            uint4 a = load_tile<quarters::down_first>(&left[0][c], TOKEN_STRIDE);
            uint4 b = load_tile<quarters::across_first>(&shared.right_k[0][c], TOKEN_STRIDE);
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

    /* Lanes j and 16 + j find column j of T, and store half of it each. */
    __device__ void solve() {
        each_product(RULE == RULE_KDA ? shared.chunk.raised_k : shared.right_k,
                     [&](int i, int j, float value) { shared.lower[i][j] = value; });
        __syncwarp();
        int j = lane_index() % DELTA_CHUNK, half = lane_index() / DELTA_CHUNK;
        float column[DELTA_CHUNK];
#pragma unroll
        for (int i = 0; i < DELTA_CHUNK; i++) {
            float sum = i == j ? 1 : 0;
#pragma unroll
            for (int m = 0; m < i; m++)
                sum = fmaf(-shared.lower[i][m], column[m], sum);
            column[i] = shared.betas[i] * sum;
        }
#pragma unroll
        for (int i = 0; i < DELTA_CHUNK; i += 2)
            shared.chunk.solved[i + half][j] = pack_halves(half ? column[i + 1] : column[i], 0);
    }
};

#endif
