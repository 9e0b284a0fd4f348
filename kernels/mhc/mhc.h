/* mHC, the manifold-constrained hyper-connection, lies between two blocks. The operation merges
 * the last block's output into the four residual streams, and then draws the next block's
 * normalised input from them. `hidden` is a multiple of 128, and at most MAX_HIDDEN. */
#ifndef KERNELS_MHC_MHC_H
#define KERNELS_MHC_MHC_H

#include "kernels/gemm/matrix.h"
#include "kernels/rowwise/assemble.h"
#include "kernels/rowwise/quantise.h"
#include "proto/model/limits.h"

enum {
    MHC_LOGITS = (2 + MHC_STREAMS) * MHC_STREAMS, /* pre, post, then the mixing matrix by rows */
};

/* A merge says how a block's output y will enter: stream j becomes post[j] y + the sum over i of
 * mix[i][j] stream i. Between calls the struct holds their logits, before the sigmoid and the
 * Sinkhorn rounds. */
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
    /* This struct is the host's. After the last block it is NULL, and the streams' mean is
     * drawn. */
    const struct mhc_weights *weights;
    const float *norm_weight; /* [hidden] */
    void *block_input;        /* [rows][hidden] */
    void *input_runs;         /* If this is set, it gets the block's input in runs of `run_type`. */
    enum dtype run_type;

    int32_t rows, hidden, sinkhorn_rounds;
    float norm_eps, hc_eps;
};

#endif
