#include "kernels/device/cpu_math.h"
#include "kernels/device/device.h"

void swiglu_cpu(struct device *device, const struct swiglu_args *args) {
    (void)device;
    const float *gates = args->gate, *ups = args->up;
    float *output = args->output, limit = args->limit;
    for (int32_t row = 0; row < args->rows; row++) {
        for (int32_t column = 0; column < args->width; column++) {
            float gate = *gates++ + (args->gate_bias ? args->gate_bias[column] : 0);
            float up = *ups++ + (args->up_bias ? args->up_bias[column] : 0);
            *output++ = silu(fminf(gate, limit)) * fminf(fmaxf(up, -limit), limit);
        }
    }
}
