/* This says which lane holds what in the two block-scaled MMAs, m16n8k32 for MXFP8 and m16n8k64 for
 * NVFP4. In both, a row of A or a column of B is eight words of codes in the order of K, and has a
 * word of scales: one ue8m0 byte for MXFP8, or four ue4m3 bytes for NVFP4.
 *
 * tools/check_fragments compares these functions with the layouts that CuTe publishes. */
#ifndef KERNELS_GEMM_SCALED_FRAGMENTS_H
#define KERNELS_GEMM_SCALED_FRAGMENTS_H

#include "kernels/device/numeric.h"

enum { MMA_ROWS = 16, MMA_COLUMNS = 8, MMA_WORDS = 8 };

struct fragment_place {
    int32_t lane, reg;
};

PORTABLE struct fragment_place a_word_place(int32_t row, int32_t word) {
    struct fragment_place place = {row % 8 * 4 + word % 4, row / 8 + word / 4 * 2};
    return place;
}

PORTABLE struct fragment_place b_word_place(int32_t column, int32_t word) {
    struct fragment_place place = {column * 4 + word % 4, word / 4};
    return place;
}

PORTABLE struct fragment_place sum_place(int32_t row, int32_t column) {
    struct fragment_place place = {row % 8 * 4 + column / 2, row / 8 * 2 + column % 2};
    return place;
}

/* The other lanes' words of scales are ignored. */
PORTABLE int32_t a_scale_lane(int32_t row) {
    return row % 8 * 4 + row / 8;
}

PORTABLE int32_t b_scale_lane(int32_t column) {
    return column * 4;
}

#endif
