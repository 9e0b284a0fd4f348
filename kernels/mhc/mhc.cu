/* The mHC kernel reads the streams once and writes them once.
 *
 * Tiling: a cluster of eight blocks takes eight rows, and a warp holds one segment of 64 of
 * their columns in registers from the merge to the draw. A run is wider than a segment, so to be
 * quantised, row r of the block's input is sent to thread block r.
 *
 * Order of sums: a segment's GEMM with `fn` is one MMA chain, over its two slabs of columns and
 * within each over the streams. A thread block adds its warps' sums in ascending order, and then
 * every block adds all the blocks' sums likewise. */
#include "kernels/device/cuda/launch.cuh"
#include "kernels/device/cuda/pipeline.cuh"
#include "kernels/gemm/packed.cuh"
#include "kernels/rowwise/pieces.cuh"
#include "kernels/rowwise/quantise.cuh"

namespace {

constexpr int ROWS = 8, BLOCKS = 8, SLABS = 2, SEGMENT = SLABS * packed_bf16::K;
constexpr int MAX_SEGMENTS = MAX_HIDDEN / SEGMENT, MAX_WARPS = MAX_SEGMENTS / BLOCKS;
constexpr int SQUARES = MHC_LOGITS, SUMS = MHC_LOGITS + 1, MERGE_LOGITS = MHC_LOGITS - MHC_STREAMS;

struct mhc_job : mhc_args {
    uint64_t key;      /* This keys the digest. */
    const uint8_t *fn; /* NULL after the last block */
    const float *base, *scale;
    int rows_ahead; /* how far L2 is filled ahead: half of what the GPU holds at once */
};

struct storage {
    mhc_merge merges[ROWS];
    float of_warp[MAX_WARPS][ROWS][SUMS], of_block[BLOCKS][ROWS][SUMS];
    float drawn_squares[MAX_SEGMENTS][ROWS];
    uint64_t digests[MAX_WARPS];
    mbarrier summed, drawn, row_sent;
    uint4 row[]; /* A launch has room for it only if it quantises. */
};

/* A group is eight columns of a row, in each stream and then in the block's output. */
using column_group = uint4[MHC_STREAMS + 1];

__device__ void merge_group(column_group &group, const mhc_merge &merge) {
#pragma unroll
    for (int word = 0; word < 4; word++) {
        auto pair = [&](int i) -> uint32_t & { return (&group[i].x)[word]; };
        float low[MHC_STREAMS], high[MHC_STREAMS];
#pragma unroll
        for (int j = 0; j < MHC_STREAMS; j++) {
            low[j] = merge.post[j] * low_of(pair(MHC_STREAMS));
            high[j] = merge.post[j] * high_of(pair(MHC_STREAMS));
#pragma unroll
            for (int i = 0; i < MHC_STREAMS; i++) {
                low[j] = fmaf(merge.mix[i][j], low_of(pair(i)), low[j]);
                high[j] = fmaf(merge.mix[i][j], high_of(pair(i)), high[j]);
            }
        }
#pragma unroll
        for (int j = 0; j < MHC_STREAMS; j++)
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
    normalise(MHC_STREAMS);
    for (int round = 1; round < rounds; round++) {
        normalise(1);
        normalise(MHC_STREAMS);
    }
    return entry;
}

/* Lane 4g + t has row g. With FEW rows, all but the block's output is read, and the Sinkhorn rounds
 * are run, under the kernel before. With many, they run under the streams' loads. */
template <bool FEW>
class mhc_rows {
  public:
    __device__ explicit mhc_rows(const mhc_job &job) : job(job) {
    }

    __device__ void run() {
        float2 logits = merge_logits(2 * warp);
        init_mbarriers();
        if constexpr (FEW) {
            load_streams();
            load_weights();
            find_merges(logits);
        }
        await_inputs();
        load_output();
        if constexpr (!FEW) {
            load_streams();
            prefetch_row(blockIdx.y * ROWS + blockIdx.x + job.rows_ahead);
            find_merges(logits);
        }
        if (job.block_output.digest)
            digest_output();
        __syncthreads();
        if (job.block_output.digest && warp == warps - 1)
            send_digest();
        merge();
        if (job.fn && holds_columns)
            multiply();
        cluster_wait();
        if (job.fn)
            send_sums();
        store_streams();
        if (job.fn)
            store_logits();
        if (holds_columns)
            draw();
        shared.drawn.await(0);
        if (job.input_runs)
            quantise_row();
    }

  private:
    const mhc_job &job;
    storage &shared = shared_as<storage>();
    const int warp = uniform_warp_index(), warps = blockDim.x / WARP;
    const int segment = blockIdx.x * warps + warp, segments = job.hidden / SEGMENT;
    const int merged_rows = job.first ? 0 : min(ROWS, job.rows - int(blockIdx.y) * ROWS);
    const bool holds_columns = segment < segments;
    const size_t row = blockIdx.y * ROWS + lane_g();
    const bool real = holds_columns && row < size_t(job.rows);
    const int column = segment * SEGMENT + 8 * lane_t();
    bf16 *const streams =
        static_cast<bf16 *>(job.streams) + row * MHC_STREAMS * job.hidden + column;
    const float2 pre_affine = affine(lane_t()),
                 merge_affine = affine(MHC_STREAMS + lane_index() % MERGE_LOGITS);
    column_group groups[SLABS] = {};
    step_pair held_fn[SLABS * MHC_STREAMS][2];
    octet held_norm[SLABS];

    /* Returns a logit's scale and base. */
    __device__ float2 affine(int i) const {
        return job.fn ? float2{job.scale[min(i / MHC_STREAMS, 2)], job.base[i]} : float2{};
    }

    __device__ void init_mbarriers() {
        if (threadIdx.x == 0) {
            shared.summed.init(1);
            shared.drawn.init(1);
            shared.row_sent.init(1);
        }
        __syncthreads();
        if (threadIdx.x == 0) {
            shared.summed.arrive_expecting(
                job.fn ? BLOCKS * (ROWS * (MHC_STREAMS + 1) + MERGE_LOGITS) * sizeof(float) : 0);
            shared.drawn.arrive_expecting(segments * ROWS * sizeof(float));
            shared.row_sent.arrive_expecting(job.hidden * sizeof(bf16));
        }
        __syncwarp();
        cluster_arrive();
    }

    /* Half a warp takes a row, and each lane gets its entries of `post` and `mix`. */
    __device__ float2 merge_logits(int pair) const {
        int r = pair + lane_index() / 16;
        if (r >= merged_rows)
            return {};
        const mhc_merge &logits = job.merges[blockIdx.y * ROWS + r];
        return {__ldcg(&logits.post[lane_index() % MHC_STREAMS]),
                __ldcg(&logits.mix[0][0] + lane_index() % 16)};
    }

    /* `logits` are those of the warp's first pair of rows. */
    __device__ void find_merges(float2 logits) {
        for (int pair = 2 * warp, entry = lane_index() % 16; pair < merged_rows;
             logits = merge_logits(pair += 2 * warps)) {
            mhc_merge &merge = shared.merges[pair + lane_index() / 16];
            merge.mix[entry / MHC_STREAMS][entry % MHC_STREAMS] =
                sinkhorn(logits.y, job.sinkhorn_rounds, job.hc_eps);
            if (entry < MHC_STREAMS)
                merge.post[entry] = 2 * sigmoid(logits.x);
        }
    }

    __device__ const uint8_t *fn_block(int stream, int slab) const {
        return job.fn + ((stream * segments + segment) * SLABS + slab) * packed_bf16::BYTES;
    }

    __device__ void prefetch_row(size_t ahead) const {
        const gathered &output = job.block_output;
        size_t bytes = MHC_STREAMS * job.hidden * sizeof(bf16);
        if (threadIdx.x != blockDim.x - 1 || ahead >= size_t(job.rows))
            return;
        for (int rank = 0; rank < output.ranks; rank++)
            if (uint32_t width = output.bounds[rank + 1] - output.bounds[rank])
                prefetch_to_l2(static_cast<const char *>(output.shards[rank]) + ahead * width,
                               width);
        if (!job.first)
            prefetch_to_l2(static_cast<const char *>(job.streams) + ahead * bytes, bytes);
    }

    __device__ int slab_column(int slab) const {
        return column + slab * packed_bf16::K;
    }

    __device__ void load_output() {
#pragma unroll
        for (int slab = 0; slab < SLABS && real; slab++)
            groups[slab][MHC_STREAMS] =
                load16(gathered_at(&job.block_output, row, slab_column(slab) * sizeof(bf16)));
    }

    __device__ void load_streams() {
#pragma unroll
        for (int i = 0; i < SLABS * MHC_STREAMS && real && !job.first; i++)
            groups[i % SLABS][i / SLABS] =
                load_fresh(streams + i / SLABS * job.hidden + i % SLABS * packed_bf16::K);
    }

    /* `fn` fills three eighths of a panel. Its pairs of rows are regrouped into two strips. */
    __device__ step_pair fn_steps(int at, int strip) const {
        int pair = min(8 * strip + lane_g(), MHC_LOGITS / 2 - 1);
        auto *a = reinterpret_cast<const uint4 *>(fn_block(at % MHC_STREAMS, at / MHC_STREAMS) +
                                                  pair % PANEL_STRIPS * packed_bf16::STRIP_BYTES) +
                  pair / PANEL_STRIPS * 4 + lane_t();
        return FEW ? step_pair{load16(a), load16(a + WARP)} : step_pair{__ldg(a), __ldg(a + WARP)};
    }

    __device__ void load_weights() {
        if (!holds_columns)
            return;
#pragma unroll
        for (int slab = 0; slab < SLABS; slab++)
            held_norm[slab] = load_octet(job.norm_weight + slab_column(slab));
#pragma unroll
        for (int i = 0; i < 2 * SLABS * MHC_STREAMS && job.fn; i++)
            held_fn[i / 2][i % 2] = fn_steps(i / 2, i % 2);
    }

    __device__ void digest_output() {
        uint64_t sum = 0;
#pragma unroll
        for (int slab = 0; slab < SLABS && real; slab++)
            sum += piece_digest(job.key, (row * job.hidden + slab_column(slab)) / 8,
                                groups[slab][MHC_STREAMS]);
        sum = warp_reduce(sum);
        if (lane_index() == 0)
            shared.digests[warp] = sum;
    }

    __device__ void send_digest() const {
        uint64_t sum =
            warp_reduce<MAX_WARPS>(lane_index() < warps ? shared.digests[lane_index()] : 0);
        if (lane_index() == 0)
            add_to_digest(job.block_output.digest, sum);
    }

    __device__ void merge() {
        if (job.first) {
#pragma unroll
            for (int i = 0; i < SLABS * MHC_STREAMS; i++)
                groups[i % SLABS][i / SLABS] = groups[i % SLABS][MHC_STREAMS];
        } else if (real) {
            mhc_merge merge = shared.merges[lane_g()];
#pragma unroll
            for (int slab = 0; slab < SLABS; slab++)
                merge_group(groups[slab], merge);
        }
    }

    __device__ void store_streams() const {
        if (!real)
            return;
#pragma unroll
        for (int i = 0; i < MHC_STREAMS; i++)
#pragma unroll
            for (int slab = 0; slab < SLABS; slab++)
                store16(streams + i * job.hidden + slab * packed_bf16::K, groups[slab][i]);
    }

    __device__ void multiply() {
        float sums[2][4] = {}, squares = 0;
#pragma unroll
        for (int at = 0; at < SLABS * MHC_STREAMS; at++) {
            uint4 b = groups[at / MHC_STREAMS][at % MHC_STREAMS];
            squares = add_squares(squares, unpack(b));
#pragma unroll
            for (int strip = 0; strip < 2; strip++) {
                step_pair a = FEW ? held_fn[at][strip] : fn_steps(at, strip);
                mma(sums[strip], a.first, b.x, b.y);
                mma(sums[strip], a.second, b.z, b.w);
            }
        }
#pragma unroll
        for (int i = 0; i < 8; i++)
            if (int logit = i / 4 * 16 + 2 * lane_g() + i / 2 % 2; logit < MHC_LOGITS)
                shared.of_warp[warp][2 * lane_t() + i % 2][logit] = sums[i / 4][i % 4];
        shared.of_warp[warp][lane_g()][SQUARES] = warp_reduce<4>(squares);
    }

    /* Every block needs each row's `pre` logits. The rest of row r go to block r, which stores
     * them. */
    __device__ void send_sums() {
        __syncthreads();
        int busy_warps = min(warps, segments - int(blockIdx.x) * warps);
        for (int at = threadIdx.x; at < ROWS * SUMS; at += blockDim.x) {
            int r = at % ROWS, i = at / ROWS;
            float sum = 0, *to = &shared.of_block[blockIdx.x][r][i];
#pragma unroll 8
            for (int other = 0; other < busy_warps; other++)
                sum += shared.of_warp[other][r][i];
            if (i >= MHC_STREAMS && i != SQUARES)
                shared.summed.send(r, to, sum);
            else
                for (int block = 0; block < BLOCKS; block++)
                    shared.summed.send(block, to, sum);
        }
    }

    __device__ void store_logits() {
        shared.summed.await(0);
        if (int next = blockIdx.y * ROWS + blockIdx.x;
            next < job.rows && warp == warps - 1 && lane_index() < MERGE_LOGITS)
            reinterpret_cast<float *>(&job.merges[next])[lane_index()] =
                logit(blockIdx.x, MHC_STREAMS + lane_index(), merge_affine);
    }

    /* Left alone, the compiler would keep the squares' float32 values for the draw, and spill. */
    __device__ void forget_unpacked() {
#pragma unroll
        for (int i = 0; i < 4 * SLABS * MHC_STREAMS; i++)
            asm volatile("" : "+r"((&groups[i / 4 / MHC_STREAMS][i / 4 % MHC_STREAMS].x)[i % 4]));
    }

    __device__ float logit(int r, int i, float2 affine) const {
        float sum = 0, squares = 0;
#pragma unroll
        for (int block = 0; block < BLOCKS; block++) {
            sum += shared.of_block[block][r][i];
            squares += shared.of_block[block][r][SQUARES];
        }
        return fmaf(sum * rsqrtf(squares / float(MHC_STREAMS * job.hidden) + job.norm_eps),
                    affine.x, affine.y);
    }

    __device__ void draw() {
        forget_unpacked();
        octet drawn[SLABS] = {};
        float pre = job.fn ? sigmoid(logit(lane_g(), lane_t(), pre_affine)) + job.hc_eps
                           : 1.0F / MHC_STREAMS;
        float squares = 0;
#pragma unroll
        for (int slab = 0; slab < SLABS; slab++) {

#pragma unroll
            for (int i = 0; i < MHC_STREAMS; i++)
                add_scaled(drawn[slab], __shfl_sync(ALL_LANES, pre, i, 4), unpack(groups[slab][i]));
            squares = add_squares(squares, drawn[slab]);
        }
        squares = warp_reduce<4>(squares);
        for (int block = lane_t(); block < BLOCKS; block += 4)
            shared.drawn.send(block, &shared.drawn_squares[segment][lane_g()], squares);
        write_input(drawn);
    }

    __device__ void write_input(const octet (&drawn)[SLABS]) {
        octet weighted_drawn[SLABS];
#pragma unroll
        for (int slab = 0; slab < SLABS; slab++)
            weighted_drawn[slab] =
                weighted(drawn[slab], 1,
                         FEW ? held_norm[slab] : load_octet(job.norm_weight + slab_column(slab)));
        shared.drawn.await(0);
        float squares = 0;
#pragma unroll 8
        for (int other = lane_t(); other < segments; other += 4)
            squares += shared.drawn_squares[other][lane_g()];
        float scale = rsqrtf(warp_reduce<4>(squares) / float(job.hidden) + job.norm_eps);
#pragma unroll
        for (int slab = 0; slab < SLABS && real; slab++) {
            octet input = {};
            add_scaled(input, scale, weighted_drawn[slab]);
            store16(static_cast<bf16 *>(job.block_input) + row * job.hidden + slab_column(slab),
                    pack(input));
            if (job.input_runs)
                shared.row_sent.send(lane_g(), &shared.row[slab_column(slab) / OCTET_VALUES],
                                     pack(input));
        }
    }

    __device__ void quantise_row() const {
        size_t own_row = blockIdx.y * ROWS + blockIdx.x;
        if (own_row >= size_t(job.rows))
            return;
        shared.row_sent.await(0);
        int octets = job.hidden / OCTET_VALUES;
#pragma unroll 1
        for (int first = warp * WARP; first < octets; first += blockDim.x) {
            int at = min(first + lane_index(), octets - 1);
            size_t run = (own_row * octets + at) / RUN_OCTETS;
            store_run(job.run_type, static_cast<char *>(job.input_runs) + run * RUN_BYTES,
                      unpack(shared.row[at]), first + lane_index() < octets);
        }
    }
};

static_assert(ROWS == BLOCKS);

/* Half as many warps have registers enough to hold the weights. */
template <bool FEW>
__global__ __launch_bounds__(MAX_WARPS *WARP / (FEW ? 2 : 1),
                             1) void mhc_kernel(const __grid_constant__ mhc_job job) {
    mhc_rows<FEW>(job).run();
}

} // namespace

void mhc_cuda(device *gpu, const mhc_args *args) {
    mhc_job job = {*args, digest_key(&args->block_output)};
    job.rows_ahead = gpu->multiprocessors;
    if (const mhc_weights *weights = args->weights) {
        job.fn = static_cast<const uint8_t *>(weights->fn.data);
        job.base = weights->base;
        job.scale = weights->scale;
    }
    int warps = ceil_div(job.hidden / SEGMENT, BLOCKS);
    bool few = job.rows <= MAX_DECODE_ROWS && warps <= MAX_WARPS / 2;
    size_t row_bytes = job.input_runs ? job.hidden * sizeof(bf16) : 0;
    launch(gpu, few ? mhc_kernel<true> : mhc_kernel<false>, dim3(BLOCKS, ceil_div(job.rows, ROWS)),
           warps * WARP, job, sizeof(storage) + row_bytes, BLOCKS);
}
