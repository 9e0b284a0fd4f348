/* Tiling: a thread block takes BLOCK_M queries of one head, and each warp keeps WARP_M of them in
 * registers. Keys and values pass through shared memory, BLOCK_N at a time.
 *
 * With heads this small, an online softmax would cost nearly as many instructions as the MMAs
 * leave room for. But bf16 weights and float32 sums have so wide a range that a row's offset need
 * only be near its largest score. So it is fixed at the start, from the first tile. The scores'
 * MMAs begin from it, and one more MMA adds the weights up, which leaves an exponential and half a
 * conversion for each score. If a row's weights turn out too large, the block finds that row's
 * true maximum and runs again. Its other rows keep their offsets, and so their bits.
 *
 * Order of sums: an output, and its row's total weight, are each one chain of MMAs over the keys in
 * order. */
#include "kernels/device/cuda/launch.cuh"
#include "kernels/device/cuda/tensor_core.cuh"

namespace {

constexpr int DIM = VISION_HEAD_DIM, DIM_STEPS = DIM / 16;
constexpr int WARPS = 4, THREADS = WARPS * WARP, RESIDENT = 3;
constexpr int M_TILES = 2, WARP_M = 16 * M_TILES, BLOCK_M = WARPS * WARP_M, BLOCK_N = 64;
constexpr int STRIDE = DIM + 8; /* The padding spreads ldmatrix's rows over the banks. */

/* The first tile's best key weighs 2^-HEADROOM. A total up to MOST_WEIGHT leaves room for the
 * values, so later scores may be greater by about 130, which is 90 in natural logarithms. */
constexpr float HEADROOM = 40, MOST_WEIGHT = 0x1p96F;

struct tile {
    bf16 keys[BLOCK_N][STRIDE], values[BLOCK_N][STRIDE];
};

struct stages {
    tile tiles[2];
};

/* A lane has one value for each of its rows: g and g + 8 of each 16. */
using row_values = float[M_TILES][2];

struct warp_rows {
    const full_attention_args &args;
    stages &shared;
    uint4 queries[M_TILES][DIM_STEPS];
    row_values offsets; /* These are added to the scores. */
    float outputs[M_TILES][DIM / 8][4], totals[M_TILES][4];

    __device__ int row_of(int m, int half) const {
        return blockIdx.x * BLOCK_M + warp_index() * WARP_M + 16 * m + 8 * half + lane_g();
    }

    __device__ size_t place_of(int row) const {
        return (size_t(row) * args.heads + blockIdx.y) * DIM + 2 * lane_t();
    }

    /* Rows past the last one repeat it. */
    __device__ void load_queries() {
        auto pair = [&](int m, int half, int column) {
            size_t at = place_of(min_i32(row_of(m, half), args.rows - 1)) + column;
            return *reinterpret_cast<const uint32_t *>(static_cast<const bf16 *>(args.queries) +
                                                       at);
        };
#pragma unroll
        for (int m = 0; m < M_TILES; m++)
#pragma unroll
            for (int k = 0; k < DIM_STEPS; k++)
                queries[m][k] = {pair(m, 0, 16 * k), pair(m, 1, 16 * k), pair(m, 0, 16 * k + 8),
                                 pair(m, 1, 16 * k + 8)};
    }

    /* Keys past the last one repeat it, which changes no maximum. Their values are zeros. */
    __device__ void fetch(tile &to, int first_key) const {
        constexpr int ROW_THREADS = DIM / 8, ROWS = THREADS / ROW_THREADS;
        static_assert(BLOCK_N % ROWS == 0);
        uint32_t width = args.heads * DIM, column = 8 * (threadIdx.x % ROW_THREADS);
        const bf16 *head = static_cast<const bf16 *>(args.keys_values) + blockIdx.y * DIM + column;
#pragma unroll
        for (int i = 0; i < BLOCK_N / ROWS; i++) {
            int row = i * ROWS + threadIdx.x / ROW_THREADS, key = first_key + row;
            const bf16 *from = head + size_t(uint32_t(min_i32(key, args.keys - 1))) * (2 * width);
            copy_async(&to.keys[row][column], from);
            copy_async(&to.values[row][column], from + width, key < args.keys);
        }
        commit_copies();
    }

    /* Calls visit(tile, row in the tile, key) for each run of 16 keys, in whole tiles as far as
     * `keys`. The whole block must call this. */
    __device__ __forceinline__ void for_each_run(int keys, auto visit) const {
        __syncthreads();
        fetch(shared.tiles[0], 0);
#pragma unroll 1
        for (int first = 0, stage = 0; first < keys; first += BLOCK_N, stage ^= 1) {
            await_copies<0>();
            __syncthreads();
            if (first + BLOCK_N < keys)
                fetch(shared.tiles[stage ^ 1], first + BLOCK_N);
#pragma unroll
            for (int row = 0; row < BLOCK_N; row += 16)
                visit(shared.tiles[stage], row, first + row);
        }
    }

    /* Adds the products with 16 keys to the scores. */
    __device__ void score(float (&scores)[M_TILES][2][4], const tile &from, int row) const {
#pragma unroll
        for (int k = 0; k < DIM_STEPS; k++) {
            uint4 keys = load_tile<quarters::across_first>(&from.keys[row][16 * k], STRIDE);
#pragma unroll
            for (int m = 0; m < M_TILES; m++) {
                mma(scores[m][0], queries[m][k], keys.x, keys.y);
                mma(scores[m][1], queries[m][k], keys.z, keys.w);
            }
        }
    }

    /* Takes the offset from the first `keys` keys, in each row whose total is too large. */
    __device__ void choose_offsets(int keys) {
        row_values peaks;
#pragma unroll
        for (int m = 0; m < M_TILES; m++)
            peaks[m][0] = peaks[m][1] = -INFINITY;
        for_each_run(keys, [&](const tile &from, int row, int) {
            float scores[M_TILES][2][4] = {};
            score(scores, from, row);
#pragma unroll
            for (int m = 0; m < M_TILES; m++)
#pragma unroll
                for (int i = 0; i < 4; i++)
                    peaks[m][i / 2] = max(peaks[m][i / 2], max(scores[m][0][i], scores[m][1][i]));
        });
#pragma unroll
        for (int m = 0; m < M_TILES; m++) {
#pragma unroll
            for (int half = 0; half < 2; half++) {
                float peak = warp_reduce<4>(peaks[m][half], by_max{});
                if (overflows(m, half))
                    offsets[m][half] = -peak - HEADROOM;
            }
        }
    }

    __device__ bool overflows(int m, int half) const {
        return !(totals[m][2 * half] <= MOST_WEIGHT);
    }

    __device__ bool any_overflows() const {
        bool found = false;
#pragma unroll
        for (int m = 0; m < M_TILES; m++)
            found |= overflows(m, 0) || overflows(m, 1);
        return found;
    }

    __device__ void weigh(uint4 (&weights)[M_TILES], const tile &from, int row) const {
        float scores[M_TILES][2][4];
#pragma unroll
        for (int m = 0; m < M_TILES; m++)
#pragma unroll
            for (int i = 0; i < 8; i++)
                scores[m][i / 4][i % 4] = offsets[m][i / 2 % 2];
        score(scores, from, row);
#pragma unroll
        for (int m = 0; m < M_TILES; m++) {
#pragma unroll
            for (int i = 0; i < 8; i++)
                scores[m][i / 4][i % 4] = fast_exp2(scores[m][i / 4][i % 4]);
            weights[m] = sums_as_operand(scores[m][0], scores[m][1]);
        }
    }

    __device__ void mix_values() {
        constexpr uint32_t TWO_ONES = 0x3F803F80;
        memset(outputs, 0, sizeof outputs);
        memset(totals, 0, sizeof totals);
        int lane_end = args.keys - 2 * lane_t();
        for_each_run(args.keys, [&](const tile &from, int row, int key) {
            uint4 weights[M_TILES];
            weigh(weights, from, row);
#pragma unroll
            for (int n = 0; n < DIM_STEPS; n++) {
                uint4 values =
                    load_tile<quarters::down_first, true>(&from.values[row][16 * n], STRIDE);
#pragma unroll
                for (int m = 0; m < M_TILES; m++) {
                    mma(outputs[m][2 * n], weights[m], values.x, values.y);
                    mma(outputs[m][2 * n + 1], weights[m], values.z, values.w);
                }
            }
#pragma unroll
            for (int m = 0; m < M_TILES; m++)
                mma(totals[m], weights[m], key < lane_end ? TWO_ONES : 0,
                    key + 8 < lane_end ? TWO_ONES : 0);
        });
    }

    __device__ void store() const {
#pragma unroll
        for (int m = 0; m < M_TILES; m++) {
#pragma unroll
            for (int half = 0; half < 2; half++) {
                if (row_of(m, half) >= args.rows)
                    continue;
                bf16 *to = static_cast<bf16 *>(args.output) + place_of(row_of(m, half));
                float scale = fast_inverse(totals[m][2 * half]);
#pragma unroll
                for (int n = 0; n < DIM / 8; n++)
                    *reinterpret_cast<uint32_t *>(to + 8 * n) = pack_pair(
                        outputs[m][n][2 * half] * scale, outputs[m][n][2 * half + 1] * scale);
            }
        }
    }
};

__global__ __launch_bounds__(THREADS, RESIDENT) void attend_to_all(full_attention_args args) {
    warp_rows rows = {args, shared_as<stages>()};
    await_inputs();
    rows.load_queries();
#pragma unroll
    for (int m = 0; m < M_TILES; m++)
        rows.totals[m][0] = rows.totals[m][2] = INFINITY; /* Every row needs an offset at first. */
#pragma unroll 1
    for (bool is_exact = false;; is_exact = true) {
        rows.choose_offsets(is_exact ? args.keys : 1);
        rows.mix_values();
        if (is_exact || !__syncthreads_or(rows.any_overflows()))
            break;
    }
    rows.store();
}

} // namespace

void full_attention_cuda(device *gpu, const full_attention_args *args) {
    launch(gpu, attend_to_all, dim3(ceil_div(args->rows, BLOCK_M), args->heads), THREADS, *args,
           sizeof(stages));
}
