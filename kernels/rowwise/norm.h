/* An RMS norm of rows, with an ordinary residual sum before it and row maps on either side:
 *
 *     x = input + bias + addend;  sum = x;  output = weight * x / sqrt(mean(x^2) + eps) */
#ifndef KERNELS_ROWWISE_NORM_H
#define KERNELS_ROWWISE_NORM_H

#include "kernels/device/batch.h"
#include "kernels/rowwise/assemble.h"

enum { NO_ROW = -1 };

/* All but `input` and `output` may be NULL. */
struct norm_args {
    struct gathered input;     /* [][width]; with a digest, it has no `input_rows` */
    const int32_t *input_rows; /* [rows]: row r reads this row of the input; NO_ROW reads zeros */
    const struct row_place *places; /* [rows]: a row at position 0 reads zeros */
    const float *bias;              /* [width] */
    const void *addend;             /* [rows][width] */
    void *sum;                      /* [rows][width]; may be the addend */
    const float *weight;            /* [width]; without it, the output is x */
    void *output;                   /* [][output_stride] */
    const int32_t *output_rows;     /* [rows]: row r writes this row of the output; NO_ROW, none */
    int32_t rows, output_stride;
    int32_t width; /* a multiple of 16, at most MAX_HIDDEN */
    float eps;
};

#endif
