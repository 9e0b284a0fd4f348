#include "kernels/device/device.h"

void patches_cpu(struct device *device, const struct patches_args *args) {
    (void)device;
    float *output = args->output;
    for (int32_t row = 0; row < args->patches.count; row++)
        for (int32_t input = 0; input < PATCH_INPUTS; input++)
            *output++ = patch_value(args, place_of_patch(args->patches, row), input);
}
