#include "kernels/embed/embed.h"

void embed_cpu(struct device *device, const struct embed_args *args) {
    (void)device;
    size_t width = args->width;
    for (int32_t row = 0; row < args->rows; row++)
        memcpy((float *)args->output + row * width,
               (const float *)args->table + args->tokens[row] * width, width * sizeof(float));
}
