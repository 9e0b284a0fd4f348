#include "kernels/gemm/heuristics.cuh"

template void launch_packed<packed_fp8>(device *, packed_job);
