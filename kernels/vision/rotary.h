/* Makes the vision tower's queries, keys and values from their fused projection.
 *
 * The bias is added, and each head of q and k takes an RMS norm and then a two-dimensional rotary
 * embedding. Channels i and i + 32 turn by the patch's row times t(i) for i < 16, and otherwise by
 * its column times t(i - 16), where t(i) = 10000^(-i / 16). The queries are also multiplied by
 * QUERY_SCALE, which `full_attention` leaves to its caller. */
#ifndef KERNELS_VISION_ROTARY_H
#define KERNELS_VISION_ROTARY_H

#include "kernels/vision/patches.h"

enum { ROTARY_PAIRS = VISION_HEAD_DIM / 2, AXIS_PAIRS = ROTARY_PAIRS / 2 };

#define QUERY_SCALE (1.4426950408889634F / 8) /* log2(e) / sqrt(VISION_HEAD_DIM) */

struct rotary_weights {
    const float *bias;                  /* [3][width] */
    const float *query_norm, *key_norm; /* [VISION_HEAD_DIM] */
};

struct rotary_args {
    const void *qkv;   /* [patches.count][3][width] */
    void *queries;     /* [patches.count][width] */
    void *keys_values; /* [patches.count][2][width] */
    struct rotary_weights weights;
    struct patch_range patches;
    int32_t width; /* a multiple of VISION_HEAD_DIM, at most MAX_VISION_WIDTH */
    float eps;
};

/* The angle is a float32 product, as transformers has it. */
PORTABLE float rotary_angle(struct patch_place place, int32_t pair) {
    float turn = 1 / powf(10000, (float)(pair % AXIS_PAIRS) / (float)AXIS_PAIRS);
    return (float)(pair < AXIS_PAIRS ? place.row : place.column) * turn;
}

#endif
