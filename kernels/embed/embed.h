/* Copies each token's row of a table. */
#ifndef KERNELS_EMBED_EMBED_H
#define KERNELS_EMBED_EMBED_H

#include "kernels/operation.h"

struct embed_args {
    const void *table;     /* [vocabulary][width] */
    const int32_t *tokens; /* [rows], each below the vocabulary's size */
    void *output;          /* [rows][width] */
    int32_t rows;
    int32_t width; /* a multiple of 8 */
};

DECLARE_OPERATION(embed);

#endif
