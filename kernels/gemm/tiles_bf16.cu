#include "kernels/gemm/launch_tiles.cuh"

template void launch_tiles<packed_bf16>(device *, const gemm_job &);
