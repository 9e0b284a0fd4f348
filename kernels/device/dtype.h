/* The types of the values in device memory. */
#ifndef KERNELS_DEVICE_DTYPE_H
#define KERNELS_DEVICE_DTYPE_H

#include "kernels/device/operation.h"

/* The last two are the runs of kernels/rowwise/quantise.h, and their elements are bytes. */
enum dtype { DTYPE_F32, DTYPE_BF16, DTYPE_I32, DTYPE_BYTE, DTYPE_MXFP8, DTYPE_NVFP4_PAIR };

PORTABLE bool dtype_has_runs(enum dtype type) {
    return type == DTYPE_MXFP8 || type == DTYPE_NVFP4_PAIR;
}

static inline size_t dtype_bytes(enum dtype type) {
    return type == DTYPE_BYTE || dtype_has_runs(type) ? 1 : (type == DTYPE_BF16 ? 2 : 4);
}

/* Writes `count` values to host memory as `type`, which is DTYPE_F32 or DTYPE_BF16. */
C_LINKAGE void dtype_encode(enum dtype type, void *to, const float *values, size_t count);

#endif
