#include "base/alloc.h"
#include "kernels/device/device.h"
#include "kernels/gemm/exl3/exl3.h"

/* A matrix with no outputs was never given its `suh`. */
void matrix_compare_rotations(struct device *device, struct matrix *matrix) {
    matrix->shares_rotation = matrix->format == FORMAT_EXL3 && matrix->n > 0;
    if (!matrix->shares_rotation)
        return;
    size_t members = (size_t)matrix->count * matrix_halves(matrix),
           stride = exl3_scale_count(matrix);
    uint16_t *scales = allocate(members * stride, sizeof *scales);
    device->ops->download(device, scales, exl3_suh(matrix, 0), members * stride * sizeof *scales);
    for (size_t member = 1; member < members; member++)
        if (memcmp(scales + member * stride, scales, matrix->k * sizeof *scales) != 0)
            matrix->shares_rotation = false;
    free(scales);
}
