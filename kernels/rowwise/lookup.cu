/* The output is one run of pieces, whatever its rows' length, and a thread moves a few of them:
 * eight values each where the rows allow it, else one. */
#include "kernels/device/cuda/launch.cuh"
#include "kernels/device/cuda/vectors.cuh"

namespace {

constexpr int THREADS = 256, PIECES = 4;

struct lookup_job : lookup_args {
    device_fault *fault;
};

__device__ void read(octet &piece, const auto *from) {
    piece = load_octet(from);
}

__device__ void read(float &piece, const float *from) {
    piece = *from;
}

__device__ void read(float &piece, const bf16 *from) {
    piece = bf16_value(*from);
}

__device__ void write(bf16 *to, const octet &piece) {
    store16(to, pack(piece));
}

__device__ void write(float *to, const octet &piece) {
    store_octet(to, piece);
}

__device__ void write(bf16 *to, float piece) {
    *to = to_bf16(piece);
}

__device__ void write(float *to, float piece) {
    *to = piece;
}

template <class From, class To, class Piece>
__global__ __launch_bounds__(THREADS) void move_pieces(lookup_job job) {
    constexpr int VALUES = sizeof(Piece) / sizeof(float);
    /* One 64-bit division a block finds its first row; the threads count on from there. */
    uint32_t row_pieces = job.width / VALUES;
    size_t first = size_t(blockIdx.x) * (THREADS * PIECES), first_row = first / row_pieces;
    uint32_t skipped = uint32_t(first - first_row * row_pieces);
    size_t total = size_t(job.rows) * row_pieces;
    await_inputs();
    int ids[PIECES];
    Piece pieces[PIECES] = {};
#pragma unroll
    for (int i = 0; i < PIECES; i++)
        if (uint32_t at = i * THREADS + threadIdx.x; first + at < total)
            ids[i] = job.ids[first_row + (skipped + at) / row_pieces];
#pragma unroll
    for (int i = 0; i < PIECES; i++) {
        uint32_t at = i * THREADS + threadIdx.x;
        if (first + at >= total)
            continue;
        if (uint32_t(ids[i]) < uint32_t(job.table_rows))
            read(pieces[i], static_cast<const From *>(job.table) + size_t(ids[i]) * job.width +
                                (skipped + at) % row_pieces * VALUES);
        else
            *job.fault = FAULT_ROW_ID;
    }
#pragma unroll
    for (int i = 0; i < PIECES; i++)
        if (size_t at = first + i * THREADS + threadIdx.x; at < total)
            write(static_cast<To *>(job.output) + at * VALUES, pieces[i]);
}

template <class From, class To>
void launch_types(device *gpu, const lookup_job &job) {
    bool whole = job.width % 8 == 0 && (uintptr_t(job.table) | uintptr_t(job.output)) % 16 == 0;
    size_t pieces = size_t(job.rows) * job.width / (whole ? 8 : 1);
    launch(gpu, whole ? move_pieces<From, To, octet> : move_pieces<From, To, float>,
           round_up(pieces, THREADS * PIECES) / (THREADS * PIECES), THREADS, job);
}

} // namespace

void lookup_cuda(device *gpu, const lookup_args *args) {
    auto *from_floats = args->float_output ? launch_types<float, float> : launch_types<float, bf16>;
    auto *from_elements = args->float_output ? launch_types<bf16, float> : launch_types<bf16, bf16>;
    (args->float_table ? from_floats : from_elements)(gpu, {*args, gpu->fault});
}
