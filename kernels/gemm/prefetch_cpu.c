#include "kernels/device/device.h"

/* A CPU's cache is too small to gain from the hint. */
void prefetch_cpu(struct device *device, const struct prefetch_args *args) {
    (void)device;
    (void)args;
}
