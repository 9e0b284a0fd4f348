#include "kernels/device/cpu_math.h"
#include "kernels/device/device.h"

void gelu_norm_cpu(struct device *device, const struct gelu_norm_args *args) {
    (void)device;
    size_t width = args->width;
    for (int32_t row = 0; row < args->rows; row++) {
        const float *x = (const float *)args->input + row * width;
        float *y = (float *)args->output + row * width, sum = 0;
        for (size_t i = 0; i < width; i++)
            sum += x[i];
        for (size_t i = 0; i < width; i++)
            y[i] = x[i] - sum / (float)width;
        rms_norm(y, y, args->weight, args->width, args->eps);
        for (size_t i = 0; i < width; i++)
            y[i] = gelu(y[i] + args->bias[i]);
    }
}
