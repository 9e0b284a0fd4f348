/* Tiling: a thread block takes a row, which stays in registers.
 *
 * Order of sums: a thread sums the squares of every THREADS-th group of eight columns in order,
 * and the threads' sums are added as a tree. */
#include "kernels/device/cuda/launch.cuh"
#include "kernels/rowwise/pieces.cuh"

namespace {

constexpr int THREADS = 256, OCTETS = MAX_HIDDEN / (8 * THREADS);

struct norm_job : norm_args {
    uint64_t key; /* This keys the digest. */
};

__global__ __launch_bounds__(THREADS) void norm_rows(const __grid_constant__ norm_job args) {
    await_inputs();
    size_t row = blockIdx.x, width = args.width;
    int from = args.input_rows ? args.input_rows[row] : int(row);
    int to = args.output_rows ? args.output_rows[row] : int(row);
    bool blank = args.places && args.places[row].position == 0;
    octet x[OCTETS] = {};
    uint64_t digest = 0;
    float squares = 0;
#pragma unroll
    for (int i = 0; i < OCTETS; i++) {
        int column = 8 * (i * THREADS + threadIdx.x);
        if (column >= args.width)
            continue;
        if (from != NO_ROW) {
            uint4 piece = load16(gathered_at(&args.input, from, column * sizeof(bf16)));
            if (args.input.digest)
                digest += piece_digest(args.key, (row * width + column) / 8, piece);
            x[i] = unpack(blank ? uint4{} : piece);
        }
        if (args.bias)
            add_scaled(x[i], 1, load_octet(args.bias + column));
        if (args.addend)
            add_scaled(x[i], 1,
                       load_octet(static_cast<const bf16 *>(args.addend) + row * width + column));
        if (args.sum)
            store16(static_cast<bf16 *>(args.sum) + row * width + column, pack(x[i]));
        squares = add_squares(squares, x[i]);
    }
    float inverse_rms = rsqrtf(block_reduce<THREADS>(squares) / float(args.width) + args.eps);
#pragma unroll
    for (int i = 0; i < OCTETS; i++) {
        int column = 8 * (i * THREADS + threadIdx.x);
        if (column < args.width && to != NO_ROW)
            store16(static_cast<bf16 *>(args.output) + size_t(to) * args.output_stride + column,
                    pack(args.weight ? weighted(x[i], inverse_rms, args.weight + column) : x[i]));
    }
    if (!args.input.digest)
        return;
    digest = block_reduce<THREADS>(digest);
    if (threadIdx.x == 0)
        add_to_digest(args.input.digest, digest);
}

} // namespace

void norm_cuda(device *gpu, const norm_args *args) {
    launch(gpu, norm_rows, args->rows, THREADS, norm_job{*args, digest_key(&args->input)});
}
