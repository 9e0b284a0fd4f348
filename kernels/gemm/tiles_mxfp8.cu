#include "kernels/gemm/heuristics.cuh"

template void launch_packed<packed_mxfp8>(device *, packed_job);
