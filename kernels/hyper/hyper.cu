/* One pass over the streams. A cluster takes eight rows, and a warp holds one segment of their
 * columns in registers from the merge to the draw. A segment's products with `fn` are one MMA
 * chain, in the order block of inputs, stream. A thread block adds its warps' sums in ascending
 * order, and then every block adds all the blocks' likewise. */
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/pipeline.cuh"
#include "kernels/linear/packed.cuh"

namespace {

constexpr int ROWS = 8, BLOCKS = 8, SLABS = 2, SEGMENT = SLABS * packed_bf16::INPUTS;
constexpr int MAX_SEGMENTS = MAX_HIDDEN / SEGMENT, MAX_WARPS = MAX_SEGMENTS / BLOCKS;
constexpr int SQUARES = HYPER_LOGITS, SUMS = HYPER_LOGITS + 1;

struct hyper_job : hyper_args {
    const uint8_t *fn; /* NULL after the last block */
    const float *base, *scale;
    int rows_ahead; /* about what the GPU holds at once */
};

struct storage {
    float of_warp[MAX_WARPS][ROWS][SUMS], of_block[BLOCKS][ROWS][SUMS];
    float drawn_squares[MAX_SEGMENTS][ROWS];
};

/* Eight columns of a row: the streams, then the block's output. */
using column_group = uint4[HC_STREAMS + 1];

__device__ void merge_group(column_group &group, const hyper_merge &merge) {
#pragma unroll
    for (int word = 0; word < 4; word++) {
        auto pair = [&](int i) -> uint32_t & { return (&group[i].x)[word]; };
        float low[HC_STREAMS], high[HC_STREAMS];
#pragma unroll
        for (int j = 0; j < HC_STREAMS; j++) {
            low[j] = merge.post[j] * low_of(pair(HC_STREAMS));
            high[j] = merge.post[j] * high_of(pair(HC_STREAMS));
#pragma unroll
            for (int i = 0; i < HC_STREAMS; i++) {
                low[j] = fmaf(merge.mix[i][j], low_of(pair(i)), low[j]);
                high[j] = fmaf(merge.mix[i][j], high_of(pair(i)), high[j]);
            }
        }
#pragma unroll
        for (int j = 0; j < HC_STREAMS; j++)
            pair(j) = pack_pair(low[j], high[j]);
    }
}

/* Lane 4i + j gives the logit of entry [i][j], and gets the entry. */
__device__ float sinkhorn(float logit, int rounds, float eps) {
    float entry = fast_exp2(LOG2_E * (logit - warp_reduce<4>(logit, by_max{})));
    entry = fmaf(entry, fast_inverse(warp_reduce<4>(entry)), eps);
    auto normalise = [&](int apart) {
        float near = entry + __shfl_xor_sync(ALL_LANES, entry, apart);
        float far = __shfl_xor_sync(ALL_LANES, entry, 2 * apart) +
                    __shfl_xor_sync(ALL_LANES, entry, 3 * apart);
        entry *= fast_inverse(near + far + eps);
    };
    normalise(HC_STREAMS);
    for (int round = 1; round < rounds; round++) {
        normalise(1);
        normalise(HC_STREAMS);
    }
    return entry;
}

/* Lane 4g + t has row g. The last warp of each block has no segment: it finds one row's next merge.
 */
class connection {
  public:
    __device__ explicit connection(const hyper_job &job) : job(job) {
    }

    __device__ void run() {
        cluster_arrive();
        if (job.fn && holds_columns && blockIdx.y == 0 && lane_index() < HC_STREAMS)
            prefetch_to_l2(fn_block(lane_index(), 0), SLABS * packed_bf16::BYTES);
        await_inputs();
        if (holds_columns) {
            merge();
            if (job.fn)
                multiply();
        } else if (warp == warps) {
            prefetch_row(blockIdx.y * ROWS + blockIdx.x + job.rows_ahead);
        }
        cluster_wait();
        if (job.fn)
            share_sums();
        if (holds_columns)
            draw();
        cluster_arrive();
        if (job.fn && warp == warps)
            write_merge();
        cluster_wait();
        if (holds_columns)
            write_input();
    }

  private:
    const hyper_job &job;
    storage &shared = shared_as<storage>();
    const int warp = uniform_warp_index(), warps = blockDim.x / WARP - 1;
    const int segment = blockIdx.x * warps + warp, segments = job.hidden / SEGMENT;
    const bool holds_columns = warp < warps && segment < segments;
    const size_t row = blockIdx.y * ROWS + lane_g();
    const bool real = row < size_t(job.rows);
    const int column = segment * SEGMENT + 8 * lane_t();
    column_group groups[SLABS] = {};
    octet drawn[SLABS];

    __device__ const uint8_t *fn_block(int stream, int slab) const {
        return job.fn + ((stream * segments + segment) * SLABS + slab) * packed_bf16::BYTES;
    }

    __device__ void prefetch_row(size_t ahead) const {
        size_t bytes = job.hidden * sizeof(bf16);
        if (lane_index() != 0 || ahead >= size_t(job.rows))
            return;
        prefetch_to_l2(static_cast<const char *>(job.block_output) + ahead * bytes, bytes);
        if (!job.first)
            prefetch_to_l2(static_cast<const char *>(job.streams) + ahead * HC_STREAMS * bytes,
                           HC_STREAMS * bytes);
    }

    __device__ void merge() {
        if (!real)
            return;
        bf16 *streams = static_cast<bf16 *>(job.streams) + row * HC_STREAMS * job.hidden + column;
        const bf16 *output =
            static_cast<const bf16 *>(job.block_output) + row * job.hidden + column;
#pragma unroll
        for (int slab = 0; slab < SLABS; slab++)
#pragma unroll
            for (int i = 0; i <= HC_STREAMS; i++)
                groups[slab][i] =
                    load16((job.first || i == HC_STREAMS ? output : streams + i * job.hidden) +
                           slab * packed_bf16::INPUTS);
        if (!job.first) {
            hyper_merge merge = job.merges[row];
#pragma unroll
            for (int slab = 0; slab < SLABS; slab++)
                merge_group(groups[slab], merge);
        }
#pragma unroll
        for (int i = 0; i < HC_STREAMS; i++)
#pragma unroll
            for (int slab = 0; slab < SLABS; slab++)
                store16(streams + i * job.hidden + slab * packed_bf16::INPUTS, groups[slab][i]);
    }

    /* `fn` fills three eighths of a panel. Its pairs of rows are regrouped into two strips. */
    __device__ void multiply() {
        float sums[2][4] = {}, squares = 0;
#pragma unroll
        for (int at = 0; at < SLABS * HC_STREAMS; at++) {
            uint4 b = groups[at / HC_STREAMS][at % HC_STREAMS];
            squares = add_squares(squares, unpack(b));
#pragma unroll
            for (int strip = 0; strip < 2; strip++) {
                int pair = min(8 * strip + lane_g(), HYPER_LOGITS / 2 - 1);
                auto *a = reinterpret_cast<const uint4 *>(
                              fn_block(at % HC_STREAMS, at / HC_STREAMS) +
                              pair % PANEL_STRIPS * packed_bf16::STRIP_BYTES) +
                          pair / PANEL_STRIPS * 4 + lane_t();
                mma(sums[strip], __ldg(a), b.x, b.y);
                mma(sums[strip], __ldg(a + WARP), b.z, b.w);
            }
        }
#pragma unroll
        for (int i = 0; i < 8; i++)
            if (int logit = i / 4 * 16 + 2 * lane_g() + i / 2 % 2; logit < HYPER_LOGITS)
                shared.of_warp[warp][2 * lane_t() + i % 2][logit] = sums[i / 4][i % 4];
        shared.of_warp[warp][lane_g()][SQUARES] = warp_reduce<4>(squares);
    }

    __device__ void share_sums() {
        __syncthreads();
        int busy_warps = min(warps, segments - int(blockIdx.x) * warps);
        for (int at = threadIdx.x; at < ROWS * SUMS; at += blockDim.x) {
            float sum = 0;
            for (int other = 0; other < busy_warps; other++)
                sum += shared.of_warp[other][at / SUMS][at % SUMS];
#pragma unroll
            for (int block = 0; block < BLOCKS; block++)
                store_in_block(&shared.of_block[blockIdx.x][at / SUMS][at % SUMS], block, sum);
        }
        cluster_arrive();
        cluster_wait();
    }

    /* Left alone, the compiler would keep the squares' float32 values for the draw, and spill. */
    __device__ void forget_unpacked() {
#pragma unroll
        for (int i = 0; i < 4 * SLABS * HC_STREAMS; i++)
            asm volatile("" : "+r"((&groups[i / 4 / HC_STREAMS][i / 4 % HC_STREAMS].x)[i % 4]));
    }

    __device__ float logit(int r, int i) const {
        float sum = 0, squares = 0;
#pragma unroll
        for (int block = 0; block < BLOCKS; block++) {
            sum += shared.of_block[block][r][i];
            squares += shared.of_block[block][r][SQUARES];
        }
        return fmaf(sum * rsqrtf(squares / float(HC_STREAMS * job.hidden) + job.norm_eps),
                    __ldg(&job.scale[min(i / HC_STREAMS, 2)]), __ldg(&job.base[i]));
    }

    __device__ void draw() {
        forget_unpacked();
        float pre = job.fn ? sigmoid(logit(lane_g(), lane_t())) + job.hc_eps : 1.0F / HC_STREAMS;
        float squares = 0;
#pragma unroll
        for (int slab = 0; slab < SLABS; slab++) {
            drawn[slab] = {};
#pragma unroll
            for (int i = 0; i < HC_STREAMS; i++)
                add_scaled(drawn[slab], __shfl_sync(ALL_LANES, pre, i, 4), unpack(groups[slab][i]));
            squares = add_squares(squares, drawn[slab]);
        }
        squares = warp_reduce<4>(squares);
        for (int block = lane_t(); block < BLOCKS; block += 4)
            store_in_block(&shared.drawn_squares[segment][lane_g()], block, squares);
    }

    __device__ void write_merge() {
        int r = blockIdx.x, lane = lane_index();
        if (blockIdx.y * ROWS + r >= unsigned(job.rows))
            return;
        hyper_merge &merge = job.merges[blockIdx.y * ROWS + r];
        if (lane < HC_STREAMS)
            merge.post[lane] = 2 * sigmoid(logit(r, HC_STREAMS + lane));
        float entry =
            sinkhorn(logit(r, 2 * HC_STREAMS + lane % 16), job.sinkhorn_rounds, job.hc_eps);
        if (lane < 16)
            merge.mix[lane / HC_STREAMS][lane % HC_STREAMS] = entry;
    }

    __device__ void write_input() {
        float squares = 0;
#pragma unroll 8
        for (int other = lane_t(); other < segments; other += 4)
            squares += shared.drawn_squares[other][lane_g()];
        float scale = rsqrtf(warp_reduce<4>(squares) / float(job.hidden) + job.norm_eps);
#pragma unroll
        for (int at = 0; at < SEGMENT && real; at += packed_bf16::INPUTS)
            store16(static_cast<bf16 *>(job.block_input) + row * job.hidden + column + at,
                    pack(weighted(drawn[at / packed_bf16::INPUTS], scale,
                                  job.norm_weight + column + at)));
    }
};

static_assert(ROWS == BLOCKS);

__global__ __launch_bounds__((MAX_WARPS + 1) *
                             WARP) void connect_rows(const __grid_constant__ hyper_job job) {
    connection(job).run();
}

} // namespace

void hyper_cuda(device *gpu, const hyper_args *args) {
    hyper_job job = {*args};
    job.rows_ahead = 2 * gpu->multiprocessors;
    if (const hyper_weights *weights = args->weights) {
        INVARIANT(block_bytes(weights->fn.format) == packed_bf16::BYTES);
        job.fn = static_cast<const uint8_t *>(weights->fn.data);
        job.base = weights->base;
        job.scale = weights->scale;
    }
    launch(gpu, connect_rows, dim3(BLOCKS, ceil_div(job.rows, ROWS)),
           (ceil_div(job.hidden / SEGMENT, BLOCKS) + 1) * WARP, job, sizeof(storage), BLOCKS);
}
