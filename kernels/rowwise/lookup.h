/* A lookup is a row gather: output row r is row ids[r] of a table, converted to the output's
 * type. An id outside the table gives a row of zeros, and FAULT_ROW_ID. Nothing here needs more
 * alignment than its type, but whole 16-byte pieces are faster. */
#ifndef KERNELS_ROWWISE_LOOKUP_H
#define KERNELS_ROWWISE_LOOKUP_H

#include "kernels/device/operation.h"

struct lookup_args {
    const void *table;  /* [table_rows][width] */
    const int32_t *ids; /* [rows] */
    void *output;       /* [rows][width] */
    int32_t rows, table_rows, width;
    bool float_table, float_output; /* float32 instead of elements */
};

#endif
