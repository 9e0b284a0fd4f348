/* The router picks each row's experts: the `picks` best of sigmoid(logit) + bias, with ties to
 * the lower expert, written in expert order. A pick's weight is `scale` times its sigmoid, over
 * the sum of the picked sigmoids if `normalise`. The picks are valid experts whatever the logits
 * are. There are at most MAX_EXPERTS experts and MAX_EXPERTS_PER_TOKEN picks. */
#ifndef KERNELS_MOE_ROUTE_H
#define KERNELS_MOE_ROUTE_H

#include "kernels/moe/sort.h"

#define ROUTE_EPS 1e-20F

struct route_args {
    const float *logits; /* [rows][experts] */
    const float *bias;   /* [experts] */
    int32_t *expert_ids; /* [rows][picks] */
    float *weights;      /* [rows][picks] */
    int32_t rows, experts, picks;
    float scale;
    bool normalise;
    struct sort_args sort; /* This sorts just these picks afterwards, unless it has 0 picks. */
};

#endif
