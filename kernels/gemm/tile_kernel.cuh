/* The tiled GEMM kernel, which is warp-specialised and may be persistent.
 *
 * Tiling: a thread block computes tiles of BLOCK_M rows by up to 512 outputs. Producer warps fill a
 * pipeline of stages in shared memory, each BLOCK_K deep, and consumer warps decode the weights in
 * registers and multiply. The weights are the MMA's A operand, so M can be as small as 8.
 * heuristics.cuh lists the tilings.
 *
 * Order of sums: each output is the one chain of packed.cuh, whatever the tiling. */
#ifndef KERNELS_GEMM_TILE_KERNEL_CUH
#define KERNELS_GEMM_TILE_KERNEL_CUH

#include "kernels/gemm/tile_consumer.cuh"
#include "kernels/gemm/tile_producer.cuh"

/* Gives each warp of a thread block its role, and the registers for it. */
template <class Tiling, class Pipeline, class Producer, class Consumer>
__device__ __forceinline__ void run_warps(const packed_job &job) {
    open_pipeline<Tiling>(shared_as<Pipeline>(), Producer::ARRIVALS);
    constexpr bool CROWDED = Tiling::CONSUMER_WARPS == 8;
    /* Three warps share 3 x 168 registers. A producer of tall tiles holds more rows' addresses. */
    constexpr int PRODUCER_REGISTERS = Tiling::BLOCK_M > WIDE_TILE_ROWS ? 56 : 40;
    if (uniform_warp_index() >= Tiling::CONSUMER_WARPS) {
        if constexpr (CROWDED)
            shrink_registers<PRODUCER_REGISTERS>();
        Producer(job).run();
    } else {
        if constexpr (CROWDED)
            grow_registers<(3 * 168 - PRODUCER_REGISTERS) / 2>();
        Consumer(job).run();
    }
}

template <class Packing, class Tiling>
__global__
__launch_bounds__(Tiling::THREADS,
                  Tiling::RESIDENT) void gemm_tiles(const __grid_constant__ packed_job job) {
    run_warps<Tiling, tile_pipeline<Packing, Tiling>, tile_producer<Packing, Tiling>,
              tile_consumer<Packing, Tiling>>(job);
}

#endif
