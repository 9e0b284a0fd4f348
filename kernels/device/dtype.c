#include "kernels/device/dtype.h"

#include "base/status.h"

void dtype_encode(enum dtype type, void *to, const float *values, size_t count) {
    INVARIANT(type == DTYPE_F32 || type == DTYPE_BF16);
    if (type == DTYPE_F32)
        memcpy(to, values, count * sizeof(float));
    else
        for (size_t i = 0; i < count; i++)
            ((uint16_t *)to)[i] = bf16_round(values[i]);
}
