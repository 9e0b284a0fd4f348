/* Tiling: a thread takes eight columns of ROWS rows, so that it reads their biases once. */
#include "kernels/device/cuda/launch.cuh"
#include "kernels/device/cuda/vectors.cuh"

namespace {

constexpr int THREADS = 128, ROWS = 4;

__global__ __launch_bounds__(THREADS) void gate_rows(swiglu_args args) {
    await_inputs();
    int column = 8 * (blockIdx.y * THREADS + threadIdx.x), first_row = blockIdx.x * ROWS;
    if (column >= args.width)
        return;
    uint4 gates[ROWS], ups[ROWS];
#pragma unroll
    for (int r = 0; r < ROWS; r++) {
        size_t at = size_t(min_i32(first_row + r, args.rows - 1)) * args.width + column;
        gates[r] = load16(static_cast<const bf16 *>(args.gate) + at);
        ups[r] = load16(static_cast<const bf16 *>(args.up) + at);
    }
    octet gate_bias = args.gate_bias ? load_octet(args.gate_bias + column) : octet{};
    octet up_bias = args.up_bias ? load_octet(args.up_bias + column) : octet{};
#pragma unroll
    for (int r = 0; r < ROWS; r++) {
        octet x = unpack(gates[r]), up = unpack(ups[r]);
#pragma unroll
        for (int i = 0; i < 8; i++) {
            float gate = fminf(x[i] + gate_bias[i], args.limit);
            x[i] = gate * sigmoid(gate) * fminf(fmaxf(up[i] + up_bias[i], -args.limit), args.limit);
        }
        if (first_row + r < args.rows)
            store16(static_cast<bf16 *>(args.output) + size_t(first_row + r) * args.width + column,
                    pack(x));
    }
}

} // namespace

void swiglu_cuda(device *gpu, const swiglu_args *args) {
    launch(gpu, gate_rows, dim3(ceil_div(args->rows, ROWS), ceil_div(args->width, 8 * THREADS)),
           THREADS, *args);
}
