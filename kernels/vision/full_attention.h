/* Multi-head attention in which every query sees every key, with heads of VISION_HEAD_DIM. A key's
 * weight is in proportion to 2^(query . key), so the caller scales the queries. */
#ifndef KERNELS_VISION_FULL_ATTENTION_H
#define KERNELS_VISION_FULL_ATTENTION_H

#include "kernels/device/operation.h"

struct full_attention_args {
    const void *queries;     /* [rows][heads][VISION_HEAD_DIM] */
    const void *keys_values; /* [keys][2][heads][VISION_HEAD_DIM] */
    void *output;            /* [rows][heads][VISION_HEAD_DIM] */
    int32_t rows, heads;
    int32_t keys; /* a positive multiple of 2 */
};

#endif
