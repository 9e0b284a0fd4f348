#include "kernels/device/cpu_math.h"
#include "kernels/device/device.h"

void norm_cpu(struct device *device, const struct norm_args *args) {
    assemble_cpu(device, &(struct assemble_args){args->input, NULL, args->rows});
    size_t width = args->width, bytes = width * sizeof(float);
    for (int32_t row = 0; row < args->rows; row++) {
        int32_t from = args->input_rows ? args->input_rows[row] : row;
        int32_t to = args->output_rows ? args->output_rows[row] : row;
        float x[MAX_HIDDEN];
        memset(x, 0, bytes);
        if (from != NO_ROW && !(args->places && args->places[row].position == 0))
            copy_gathered_row(x, &args->input, from);
        if (args->bias)
            add_scaled(x, 1, args->bias, args->width);
        if (args->addend)
            add_scaled(x, 1, (const float *)args->addend + row * width, args->width);
        if (args->sum)
            memcpy((float *)args->sum + row * width, x, bytes);
        if (args->weight)
            rms_norm(x, x, args->weight, args->width, args->eps);
        if (to != NO_ROW)
            memcpy((float *)args->output + (size_t)to * args->output_stride, x, bytes);
    }
}
