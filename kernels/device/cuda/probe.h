#ifndef KERNELS_DEVICE_CUDA_PROBE_H
#define KERNELS_DEVICE_CUDA_PROBE_H

#include <cuda_runtime_api.h>

#include "kernels/device/device.h"

/* Returns whether the kernels were compiled for the current GPU. */
C_LINKAGE bool build_fits_gpu(void);

/* Keeps the first failure for poll(). */
static inline void note_error(struct device *device, cudaError_t error) {
    if (device->first_error == cudaSuccess)
        device->first_error = error;
}

#endif
