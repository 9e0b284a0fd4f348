/* This adds each row's weighted expert outputs, in the order of its picks, to the shared
 * expert's output. A row has from 1 to MAX_EXPERTS_PER_TOKEN picks. */
#ifndef KERNELS_MOE_COMBINE_H
#define KERNELS_MOE_COMBINE_H

#include "kernels/device/operation.h"

struct combine_args {
    const void *expert_outputs; /* [rows * picks][width], in the order that `sort` gave */
    const int32_t *places;      /* Early: [rows][picks] */
    const float *weights;       /* Early: [rows][picks] */
    void *sums;                 /* [rows][width], in and out */
    int32_t rows, picks;
    int32_t width; /* a multiple of 16 */
};

#endif
