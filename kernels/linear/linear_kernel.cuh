/* The one product kernel. A thread block takes a tile of outputs by rows through all the inputs,
 * with weights and activations arriving in a ring of shared-memory stages. The tiling decides only
 * who computes an output: the order of its sum is that of packed.cuh. */
#ifndef KERNELS_LINEAR_LINEAR_KERNEL_CUH
#define KERNELS_LINEAR_LINEAR_KERNEL_CUH

#include "kernels/cuda/launch.cuh"
#include "kernels/linear/packed.cuh"

struct linear_part {
    const uint8_t *weights;
    const float *scales;
    const bf16 *input;
    void *output;
    int input_stride, output_stride;
    int outputs, strips, blocks, group_strips;
    int first_column; /* of the grid's columns of tiles */
    bool gated, float_output;
};

struct linear_job {
    linear_part parts[MAX_PRODUCTS];
    int part_count, rows, picks_per_input;
    int tile_columns, tile_rows;
    float swiglu_limit;
    const int32_t *row_map;
    const expert_tile *tiles;
};

/* A warp multiplies WARP_STRIPS strips by WARP_OCTETS times 8 rows. Warps beyond the first
 * ACROSS * DOWN only help to copy. A stage is DEPTH blocks of inputs. */
template <int WARP_STRIPS_, int WARP_OCTETS_, int ACROSS_, int DOWN_, int DEPTH_, int BUDGET_KIB,
          int RESIDENT_>
struct tiling {
    static constexpr int WARP_STRIPS = WARP_STRIPS_, WARP_OCTETS = WARP_OCTETS_;
    static constexpr int ACROSS = ACROSS_, DOWN = DOWN_, DEPTH = DEPTH_, RESIDENT = RESIDENT_;
    static constexpr int STRIPS = WARP_STRIPS * ACROSS, ROWS = 8 * WARP_OCTETS * DOWN;
    static constexpr int THREADS = WARP * (ACROSS * DOWN < 4 ? 4 : ACROSS * DOWN);
    static constexpr int BUDGET_BYTES = BUDGET_KIB * 1024;
};

template <class Packing, class Tiling>
class tile_product {
    static constexpr int STRIPS = Tiling::STRIPS, ROWS = Tiling::ROWS, DEPTH = Tiling::DEPTH;
    static constexpr int THREADS = Tiling::THREADS;
    static constexpr int WARP_STRIPS = Tiling::WARP_STRIPS, WARP_OCTETS = Tiling::WARP_OCTETS;
    /* The tiles that run together cover at most this many rows, whose inputs then stay in L2. */
    static constexpr int BAND_TILES = 2048 / ROWS;
    /* A thread copies the same 16-byte piece of this many rows' blocks. */
    static constexpr int COPIED_ROWS = ROWS * 8 > THREADS ? ROWS * 8 / THREADS : 1;

    struct stage {
        uint8_t weights[STRIPS][DEPTH * Packing::BYTES];
        /* Odd rows swap each pair of pieces, so that two rows are read without a bank conflict. */
        uint4 inputs[DEPTH][ROWS][8];
    };
    static constexpr int STAGES = Tiling::BUDGET_BYTES / sizeof(stage);
    static_assert(STAGES >= 2);

  public:
    union storage {
        stage stages[STAGES];
        bf16 results[ROWS][STRIPS * STRIP_OUTPUTS + 8];
    };

    __device__ static void run(const linear_job &job) {
        int column, row;
        locate(job, column, row);
        int p = 0;
        while (p + 1 < job.part_count && job.parts[p + 1].first_column <= column)
            p++;
        expert_tile rows = {0, row * ROWS, min(ROWS, job.rows - row * ROWS)};
        if (job.tiles) {
            await_inputs();
            rows = job.tiles[row];
            if (rows.count == 0)
                return;
        }
        tile_product tile(job, job.parts[p], (column - job.parts[p].first_column) * STRIPS, rows);
        tile.multiply();
        tile.write();
    }

  private:
    const linear_job &job;
    const linear_part &part;
    storage &shared = shared_as<storage>();
    const expert_tile rows;
    const int first_strip, strips, blocks;
    const int warp_strip = warp_index() % Tiling::ACROSS * WARP_STRIPS;
    const int warp_row = warp_index() / Tiling::ACROSS * WARP_OCTETS * 8;
    const uint8_t *weights;
    const bf16 *inputs[COPIED_ROWS];
    float sums[WARP_STRIPS][WARP_OCTETS][4] = {};

    __device__ tile_product(const linear_job &job, const linear_part &part, int first_strip,
                            expert_tile rows)
        : job(job), part(part), rows(rows), first_strip(first_strip),
          strips(min(STRIPS, part.strips - first_strip)), blocks(part.blocks),
          weights(part.weights +
                  (size_t(rows.expert) * part.strips + first_strip) * blocks * Packing::BYTES) {
    }

    /* Neighbours share a dense matrix's weights, or an expert's rows. */
    __device__ static void locate(const linear_job &job, int &column, int &row) {
        int band_tiles = job.tiles ? 1 : BAND_TILES;
        int band = blockIdx.x / (band_tiles * job.tile_columns);
        int within = blockIdx.x % (band_tiles * job.tile_columns);
        int height = min(band_tiles, job.tile_rows - band * band_tiles);
        column = within / height;
        row = band * band_tiles + within % height;
    }

    __device__ bool warp_has_work() const {
        return warp_row < rows.count && warp_strip < strips;
    }

    __device__ void find_inputs() {
        const bf16 *origin = part.input + threadIdx.x % 8 * 8;
        if (part.group_strips)
            origin += first_strip / part.group_strips * blocks * BLOCK_INPUTS;
#pragma unroll
        for (int i = 0; i < COPIED_ROWS; i++) {
            int r = (threadIdx.x + i * THREADS) / 8 % ROWS;
            int source = rows.first + min(r, rows.count - 1);
            if (job.row_map)
                source = job.row_map[source] / job.picks_per_input;
            inputs[i] = origin + size_t(source) * part.input_stride;
        }
    }

    /* Blocks past the last input arrive as zeros, which leave the sums as they are. */
    __device__ void fetch_weights(stage &to, int first_block) {
        constexpr int BLOCK_PIECES = Packing::BYTES / 16, PIECES = DEPTH * BLOCK_PIECES;
        const uint8_t *from = weights + first_block * Packing::BYTES;
#pragma unroll
        for (int i = 0; i < ceil_of(STRIPS * PIECES, THREADS); i++) {
            unsigned at = threadIdx.x + i * THREADS;
            int strip = at / PIECES, piece = at % PIECES;
            bool real = DEPTH <= 2 || first_block + piece / BLOCK_PIECES < blocks;
            if (strip < strips)
                copy_async(&to.weights[strip][16 * piece],
                           from + (strip * blocks * BLOCK_PIECES + piece) * 16, real);
        }
    }

    __device__ void fetch_inputs(stage &to, int first_block) {
#pragma unroll
        for (int i = 0; i < DEPTH * ROWS * 8 / THREADS; i++) {
            unsigned at = threadIdx.x + i * THREADS;
            int r = at / 8 % ROWS, depth = at / (8 * ROWS), block = first_block + depth;
            if (r < rows.count)
                copy_async(&to.inputs[depth][r][at % 8 ^ r % 2],
                           inputs[i % COPIED_ROWS] + block * BLOCK_INPUTS,
                           DEPTH <= 2 || block < blocks);
        }
    }

    __device__ static constexpr int ceil_of(int value, int divisor) {
        return (value + divisor - 1) / divisor;
    }

    template <int OCTETS>
    __device__ void consume(const stage &from) {
#pragma unroll
        for (int pair = 0; pair < 2 * DEPTH; pair++) {
            step_pair a[WARP_STRIPS];
#pragma unroll
            for (int s = 0; s < WARP_STRIPS; s++)
                a[s] = Packing::decode(&from.weights[warp_strip + s][pair / 2 * Packing::BYTES],
                                       pair % 2);
            int piece = (2 * lane_t() + pair % 2) ^ lane_g() % 2;
#pragma unroll
            for (int o = 0; o < OCTETS; o++) {
                uint4 b = from.inputs[pair / 2][warp_row + 8 * o + lane_g()][piece];
#pragma unroll
                for (int s = 0; s < WARP_STRIPS; s++)
                    mma(sums[s][o], a[s].first, b.x, b.y);
#pragma unroll
                for (int s = 0; s < WARP_STRIPS; s++)
                    mma(sums[s][o], a[s].second, b.z, b.w);
            }
        }
    }

    __device__ void multiply() {
        for (int s = 0; s < STAGES - 1 && s * DEPTH < blocks; s++)
            fetch_weights(shared.stages[s], s * DEPTH);
        await_inputs();
        find_inputs();
        for (int s = 0; s < STAGES - 1; s++) {
            if (s * DEPTH < blocks)
                fetch_inputs(shared.stages[s], s * DEPTH);
            commit_copies();
        }
        /* An expert's last tile is often nearly empty. */
        constexpr bool MAY_SHRINK = ROWS == WIDE_TILE_ROWS && Tiling::DOWN == 1;
        for (int block = 0, now = 0, spare = STAGES - 1; block < blocks; block += DEPTH) {
            await_copies<STAGES - 2>();
            __syncthreads();
            if (int next = block + (STAGES - 1) * DEPTH; next < blocks) {
                fetch_weights(shared.stages[spare], next);
                fetch_inputs(shared.stages[spare], next);
            }
            commit_copies();
            if (MAY_SHRINK && rows.count <= 16)
                consume<MAY_SHRINK ? 2 : 0>(shared.stages[now]);
            else if (warp_has_work())
                consume<WARP_OCTETS>(shared.stages[now]);
            spare = now;
            now = now + 1 == STAGES ? 0 : now + 1;
        }
    }

    __device__ size_t output_row(int r) const {
        return size_t(rows.first + r) * part.output_stride;
    }

    /* Unlike fminf and fmaxf, the comparisons let a NaN through. */
    __device__ float swiglu(float gate, float up) const {
        float limit = job.swiglu_limit;
        gate = gate > limit ? limit : gate;
        return gate * sigmoid(gate) * (fabsf(up) > limit ? copysignf(limit, up) : up);
    }

    __device__ void write_floats(const float (&sum)[4], int strip, int row) {
#pragma unroll
        for (int i = 0; i < 4; i++) {
            int output = (first_strip + strip) * STRIP_OUTPUTS + lane_g() + i / 2 * 8;
            int r = row + 2 * lane_t() + i % 2;
            if (output < part.outputs && r < rows.count)
                static_cast<float *>(
                    part.output)[size_t(rows.first + r) * part.output_stride + output] = sum[i];
        }
    }

    __device__ void stage_results(int row, int column, float even_row, float odd_row) {
        *reinterpret_cast<uint32_t *>(&shared.results[row + lane_g()][column + 2 * lane_t()]) =
            transpose_8x8(pack_pair(even_row, odd_row));
    }

    /* Calls emit(sums, strip, first row) for each of the warp's 16 x 8 results. */
    template <class Emit>
    __device__ void each_result(Emit emit) {
        float upper = part.scales[2 * rows.expert], lower = part.scales[2 * rows.expert + 1];
#pragma unroll
        for (int s = 0; s < WARP_STRIPS; s++)
#pragma unroll
            for (int o = 0; o < WARP_OCTETS; o++) {
                const float *raw = sums[s][o];
                float sum[4] = {raw[0] * upper, raw[1] * upper, raw[2] * lower, raw[3] * lower};
                emit(sum, warp_strip + s, warp_row + 8 * o);
            }
    }

    /* PIECES of 16 bytes a row. */
    template <int PIECES>
    __device__ void flush_results() {
        __syncthreads();
        int first_output = first_strip / STRIPS * PIECES * 8;
        for (int at = threadIdx.x; at < rows.count * PIECES; at += THREADS) {
            int r = at / PIECES, column = at % PIECES * 8;
            if (first_output + column < part.outputs)
                store16(static_cast<bf16 *>(part.output) + output_row(r) + first_output + column,
                        load16(&shared.results[r][column]));
        }
    }

    __device__ void write() {
        __syncthreads();
        if (part.float_output) {
            if (warp_has_work())
                each_result([&](auto &sum, int strip, int row) { write_floats(sum, strip, row); });
        } else if (part.gated) {
            if (warp_has_work())
                each_result([&](auto &sum, int strip, int row) {
                    stage_results(row, 8 * strip, swiglu(sum[0], sum[2]), swiglu(sum[1], sum[3]));
                });
            flush_results<STRIPS>();
        } else {
            if (warp_has_work())
                each_result([&](auto &sum, int strip, int row) {
                    stage_results(row, 16 * strip, sum[0], sum[1]);
                    stage_results(row, 16 * strip + 8, sum[2], sum[3]);
                });
            flush_results<2 * STRIPS>();
        }
    }
};

template <class Packing, class Tiling>
__global__
__launch_bounds__(Tiling::THREADS,
                  Tiling::RESIDENT) void linear_tile(const __grid_constant__ linear_job job) {
    tile_product<Packing, Tiling>::run(job);
}

#endif
