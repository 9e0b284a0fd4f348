#ifndef KERNELS_TESTING_MATRICES_H
#define KERNELS_TESTING_MATRICES_H

#include "base/slice.h"
#include "kernels/testing/rig.h"

/* In host memory, with weights near 1 / sqrt(inputs). Quantised ones use every finite code, and
 * EXL3 any width and codebook. */
struct matrix_rows random_rows(struct rig *rig, enum matrix_format format, int32_t rows,
                               int32_t inputs);
struct matrix_rows random_trellis(struct rig *rig, int32_t bits, enum exl3_codebook codebook,
                                  int32_t rows, int32_t inputs);

/* Puts `outputs` of each source on the device: `count` of them, or as many gate and up pairs. */
struct matrix put_matrix(struct rig *rig, const struct matrix_rows *sources, int32_t count,
                         bool gated, struct slice outputs);

/* Does the same for either kind of input. */
struct matrix put_matrix_for(struct rig *rig, const struct matrix_rows *sources, int32_t count,
                             bool gated, struct slice outputs, bool quantised_inputs);

#endif
