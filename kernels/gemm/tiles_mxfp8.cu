#include "kernels/gemm/heuristics.cuh"

template void launch_packed<packed_mxfp8>(device *, packed_job);
template bool launch_with_plain<packed_mxfp8>(device *, packed_job);
