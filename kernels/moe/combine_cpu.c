#include "kernels/device/cpu_math.h"
#include "kernels/device/device.h"

void combine_cpu(struct device *device, const struct combine_args *args) {
    (void)device;
    for (size_t pick = 0; pick < (size_t)args->rows * args->picks; pick++)
        add_scaled((float *)args->sums + pick / args->picks * args->width, args->weights[pick],
                   (const float *)args->expert_outputs + (size_t)args->places[pick] * args->width,
                   args->width);
}
