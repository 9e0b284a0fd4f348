#include "kernels/device/device.h"

void lookup_cpu(struct device *device, const struct lookup_args *args) {
    size_t width = args->width;
    for (int32_t row = 0; row < args->rows; row++) {
        float *output = (float *)args->output + row * width;
        int32_t id = args->ids[row];
        if (id >= 0 && id < args->table_rows) {
            memcpy(output, (const float *)args->table + id * width, width * sizeof(float));
        } else {
            memset(output, 0, width * sizeof(float));
            *device->fault = FAULT_ROW_ID;
        }
    }
}
