#include "kernels/device/device.h"

struct status device_open_cuda(struct device *device, int32_t index) {
    (void)device;
    (void)index;
    return status_error(STATUS_UNSUPPORTED,
                        "this build has no CUDA backend: build it where the CUDA toolkit is");
}
