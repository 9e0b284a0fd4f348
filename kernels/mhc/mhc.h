/* The hyper-connection between two blocks: takes the last block's output into the four residual
 * streams, then draws the next block's normalised input from them. */
#ifndef KERNELS_MHC_MHC_H
#define KERNELS_MHC_MHC_H

#include "kernels/gemm/matrix.h"
#include "kernels/rowwise/assemble.h"
#include "proto/model/limits.h"

enum {
    MHC_LOGITS = (2 + MHC_STREAMS) * MHC_STREAMS, /* pre, post, then the mixing matrix by rows */
};

/* How a block's output y will enter: stream j becomes post[j] y + sum over i of mix[i][j] stream i.
 * Between calls it holds their logits, before the sigmoid and the Sinkhorn rounds. */
struct mhc_merge {
    float post[MHC_STREAMS], mix[MHC_STREAMS][MHC_STREAMS];
};

struct mhc_weights {
    struct matrix fn;    /* [MHC_LOGITS][MHC_STREAMS * hidden], not quantised */
    float *base, *scale; /* [MHC_LOGITS], [3] */
};

struct mhc_args {
    struct gathered block_output; /* [rows][hidden], which is added to its digest if it has one */
    bool first;    /* The output is the embedding, and the streams become four copies of it. */
    void *streams; /* Early: [rows][MHC_STREAMS][hidden], in and out */
    struct mhc_merge *merges; /* Early: [rows], the last block's in and the next block's out */
    /* The host's struct. NULL after the last block: the streams' mean is drawn. */
    const struct mhc_weights *weights;
    const float *norm_weight; /* [hidden] */
    void *block_input;        /* [rows][hidden] */

    int32_t rows, hidden, sinkhorn_rounds;
    float norm_eps, hc_eps;
};

DECLARE_OPERATION(mhc);

#endif
