#include "kernels/gemm/heuristics.cuh"

template void launch_packed<packed_nvfp4>(device *, packed_job);
