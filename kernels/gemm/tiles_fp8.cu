#include "kernels/gemm/heuristics.cuh"

template void launch_packed<packed_fp8>(device *, packed_job);
template bool launch_with_plain<packed_fp8>(device *, packed_job);
