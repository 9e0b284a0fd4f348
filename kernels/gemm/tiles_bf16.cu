#include "kernels/gemm/heuristics.cuh"

template void launch_packed<packed_bf16>(device *, packed_job);
