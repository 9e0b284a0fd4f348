/* Scales and rotates rows once for all the members of an EXL3 matrix that `shares_rotation`. A GEMM
 * with `rotated_input` then gives the bits that it would give for the plain rows.
 *
 * Rotated rows are as large as plain ones, but their form is the device's own. */
#ifndef KERNELS_GEMM_EXL3_EXL3_ROTATE_H
#define KERNELS_GEMM_EXL3_EXL3_ROTATE_H

#include "kernels/gemm/matrix.h"

struct exl3_rotate_args {
    const struct matrix *matrix; /* The struct is the host's. */
    const void *input;           /* [rows][K] */
    void *output;                /* [rows][K], with no gaps */
    int32_t rows, input_stride;
};

/* Sets `shares_rotation`, once all of a matrix is stored. The host waits for the device. */
C_LINKAGE void matrix_compare_rotations(struct device *device, struct matrix *matrix);

#endif
