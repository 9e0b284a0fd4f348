#include "kernels/device/cuda/probe.h"

static __global__ void nothing() {
}

bool build_fits_gpu(void) {
    cudaFuncAttributes attributes;
    return cudaFuncGetAttributes(&attributes, nothing) == cudaSuccess;
}
