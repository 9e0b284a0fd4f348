#ifndef KERNELS_DEVICE_OPERATION_H
#define KERNELS_DEVICE_OPERATION_H

#include "kernels/device/numeric.h"

#ifdef __cplusplus
#define C_LINKAGE extern "C"
#else
#define C_LINKAGE
#endif

struct device;

/* Declares NAME_cpu and NAME_cuda, which take a `struct NAME_args`. See device.h for what holds for
 * all operations. Each also gives a row the same bits whatever other rows, heads or outputs the
 * call covers. */
#define DECLARE_OPERATION(name)                                                                    \
    C_LINKAGE void name##_cpu(struct device *device, const struct name##_args *args);              \
    C_LINKAGE void name##_cuda(struct device *device, const struct name##_args *args)

#endif
