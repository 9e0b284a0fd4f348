#include "kernels/gemm/launch_tiles.cuh"

template void launch_tiles<packed_mxfp8>(device *, const gemm_job &);
