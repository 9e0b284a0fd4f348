/* This is the EXL3 format, whose matrices `gemm` and `matrix_store` hand on to the functions
 * here.
 *
 * The GEMM is (((x * suh) H) Q H) * svh, where * is by elements and H is the orthonormal
 * Hadamard transform of each EXL3_RUN neighbours.
 *
 * Q is coded in tiles of 16 inputs by 16 outputs. A tile is a circle of 256 * bits bits, read
 * from the top of each 32-bit word down. The 16 bits that end with the tile's first (p + 1) *
 * bits are the state of value p, which the codebook hashes to a float16. Value 32g + 8t + j
 * belongs to output g + 8 (j / 4) and input 2t + j % 2 + 8 (j / 2 % 2). */
#ifndef KERNELS_GEMM_EXL3_EXL3_H
#define KERNELS_GEMM_EXL3_EXL3_H

#include "kernels/gemm/matrix.h"

enum { EXL3_TILE = 16, RUN_TILES = EXL3_RUN / EXL3_TILE };

/* Every codebook begins with state * multiplier + increment. */
PORTABLE uint32_t codebook_multiplier(enum exl3_codebook codebook) {
    return codebook == CODEBOOK_3INST ? 89226354U
                                      : (codebook == CODEBOOK_MCG ? 0xCBAC1FEDU : 0x83DCD12DU);
}

PORTABLE uint32_t codebook_increment(enum exl3_codebook codebook) {
    return codebook == CODEBOOK_3INST ? 64248484U : 0;
}

/* `3inst` and `mcg` then add the word's float16 halves, after this mask and these flips. */
#define FOLD_MASK 0x8FFF8FFFU
#define FOLD_FLIPS 0x3B603B60U

/* `mul1` puts 1024 plus the sum of its bytes through a line, with these float16 coefficients. */
enum { MUL1_SLOPE = 0x1EEE, MUL1_OFFSET = 0xC931 };

C_LINKAGE float codebook_value(enum exl3_codebook codebook, uint16_t state);

PORTABLE size_t trellis_bytes(int32_t bits, int32_t outputs, int32_t inputs) {
    return (size_t)outputs * inputs / 8 * bits;
}

/* A device holds a table of the members, then each member's `suh` and `svh`, then the trellises.
 * A trellis is kept run after run of outputs; the order within a run is the device's own. */
struct exl3_member {
    int32_t bits, bits_before;
    enum exl3_codebook codebook;
    float global_scale;
};

struct exl3_layout {
    size_t scales_offset, trellis_offset, bytes;
};

/* Returns the length of a member's `suh` and `svh` together. */
static inline int32_t exl3_scale_count(const struct matrix *matrix) {
    return matrix->k + matrix_stored_outputs(matrix);
}

static inline struct exl3_layout exl3_layout_of(const struct matrix *matrix) {
    size_t members = (size_t)matrix->count * matrix_halves(matrix);
    struct exl3_layout layout;
    layout.scales_offset = round_up(members * sizeof(struct exl3_member), 256);
    layout.trellis_offset =
        layout.scales_offset + members * exl3_scale_count(matrix) * sizeof(uint16_t);
    layout.bytes = layout.trellis_offset +
                   trellis_bytes(matrix->total_bits, matrix_stored_outputs(matrix), matrix->k);
    return layout;
}

static inline uint16_t *exl3_suh(const struct matrix *matrix, int32_t member) {
    return (uint16_t *)((char *)matrix->data + exl3_layout_of(matrix).scales_offset) +
           (size_t)member * exl3_scale_count(matrix);
}

/* These say where a store's table entry, scales and trellis belong. */
struct exl3_places {
    struct exl3_member *entry, member;
    uint16_t *suh, *svh;
    uint32_t *trellis;
};

C_LINKAGE struct exl3_places exl3_places_of(const struct matrix_store_args *args);

C_LINKAGE void exl3_decode(const struct matrix_rows *source, float *weights);

C_LINKAGE void exl3_store_cpu(const struct matrix_store_args *args);
C_LINKAGE void exl3_store_cuda(struct device *device, const struct matrix_store_args *args);

/* Scales and rotates one run of inputs, in place if need be. `suh` begins at that run. */
C_LINKAGE void exl3_rotate_run_cpu(float *to, const float *from, const uint16_t *suh);

/* Computes one member's run of outputs from `first_output` on, for each of `rows` input rows, which
 * may be `rotated` already. */
C_LINKAGE void exl3_multiply_cpu(const struct matrix *matrix, int32_t member, int32_t first_output,
                                 const float *const *inputs, int32_t rows, bool rotated,
                                 float (*sums)[EXL3_RUN]);

#endif
