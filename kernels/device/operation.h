/* What every operation's header needs, whether C or CUDA includes it. */
#ifndef KERNELS_DEVICE_OPERATION_H
#define KERNELS_DEVICE_OPERATION_H

#include <stdbool.h>

#include "kernels/device/numeric.h"

#ifdef __cplusplus
#define C_LINKAGE extern "C"
#else
#define C_LINKAGE
#endif

struct device;

static inline bool is_aligned(const void *memory) {
    return (uintptr_t)memory % 16 == 0;
}

#endif
