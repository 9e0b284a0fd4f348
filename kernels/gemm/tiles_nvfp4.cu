#include "kernels/gemm/launch_tiles.cuh"

template void launch_tiles<packed_nvfp4>(device *, const gemm_job &);
