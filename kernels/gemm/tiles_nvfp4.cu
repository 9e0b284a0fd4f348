#include "kernels/gemm/heuristics.cuh"

template void launch_packed<packed_nvfp4>(device *, packed_job);
template bool launch_with_plain<packed_nvfp4>(device *, packed_job);
