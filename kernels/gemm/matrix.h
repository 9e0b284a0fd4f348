/* These types describe weight matrices, as checkpoints store them and as a device holds them. */
#ifndef KERNELS_GEMM_MATRIX_H
#define KERNELS_GEMM_MATRIX_H

#include "kernels/device/dtype.h"
#include "kernels/device/small_floats.h"

enum matrix_format {
    FORMAT_BF16,
    FORMAT_F16, /* CUDA rounds F16 and F32 to bf16 */
    FORMAT_F32,
    FORMAT_FP8,   /* e4m3 times a float32 scale for each FP8_ROWS x FP8_INPUTS */
    FORMAT_NVFP4, /* e2m1, low nibble first, times an e4m3 scale for each NVFP4_INPUTS of a row */
    FORMAT_MXFP8, /* e4m3 times 2^(byte - 127), with a byte for each MXFP8_INPUTS of a row */
    FORMAT_EXL3,  /* trellis codes between two rotations: see kernels/gemm/exl3/exl3.h */
};

enum { FP8_ROWS = 8, FP8_INPUTS = 128, NVFP4_INPUTS = 16, MXFP8_INPUTS = MXFP8_GROUP };
enum { EXL3_RUN = 128, EXL3_MIN_BITS = 2, EXL3_MAX_BITS = 6 };
enum exl3_codebook { CODEBOOK_3INST, CODEBOOK_MCG, CODEBOOK_MUL1 };

/* No scale may be larger, since the CUDA decoders fold 2^120 into it. MXFP8_SCALE_LIMIT is the
 * same. */
#define FP8_SCALE_LIMIT 128.0F

/* These are consecutive rows of one matrix in a checkpoint's layout, row-major, with K =
 * `inputs`.
 *
 * EXL3 rows come in whole runs of EXL3_RUN. Their `values` are the trellis, cut on its middle
 * axis to [inputs / 16][rows / 16][16 * bits], and their `scales` are float16: all of `suh`,
 * then these rows' `svh`. */
struct matrix_rows {
    enum matrix_format format;
    int32_t rows, inputs;
    float global_scale; /* multiplies every weight; one value for a whole matrix */
    const void *values, *scales;
    int32_t bits; /* this and `codebook` are for EXL3 alone */
    enum exl3_codebook codebook;
};

C_LINKAGE const char *format_name(enum matrix_format format);

/* Rows are read and stored from a multiple of this on. */
C_LINKAGE int32_t format_row_granule(enum matrix_format format);

/* For EXL3, this is the most that any width takes, and matrix_value_bytes() is exact. */
C_LINKAGE size_t format_value_bytes(enum matrix_format format, int32_t rows, int32_t inputs);
C_LINKAGE size_t format_scale_bytes(enum matrix_format format, int32_t rows, int32_t inputs);
C_LINKAGE size_t matrix_value_bytes(const struct matrix_rows *rows);

/* Decodes one row, which is not EXL3, from and to host memory. */
C_LINKAGE void matrix_decode_row(const struct matrix_rows *source, int32_t row, float *weights);

/* Decodes all the rows of any format to [rows][inputs], with EXL3's rotations applied. */
C_LINKAGE void matrix_decode(const struct matrix_rows *source, float *weights);

/* This holds `count` matrices of one format and of N x K weights, in a layout of the device's
 * own. A gated matrix is a gate and an up projection, each of N rows. Each of these halves is a
 * member, as is a matrix that is not gated. EXL3 members may differ in width and codebook. */
struct matrix {
    enum matrix_format format;
    int32_t count, n;
    int32_t k;          /* a multiple of 128 */
    int32_t total_bits; /* EXL3: the sum of the members' `bits` */
    bool gated;
    bool shares_rotation; /* EXL3: matrix_compare_rotations() found one `suh` in all the members. */
    /* GEMMs then take inputs of run_type_for() its format. It is set before anything is stored. */
    bool quantised_inputs;
    void *data; /* matrix_bytes() of zeroed memory, then filled by matrix_store */
    /* In a slice, these count the outputs that `data` holds before and after the slice's N. */
    int32_t outputs_before, outputs_after;
};

/* Says whether a matrix of this format may have `quantised_inputs`. */
static inline bool format_has_scaled_mma(enum matrix_format format) {
    return format == FORMAT_FP8 || format == FORMAT_MXFP8 || format == FORMAT_NVFP4;
}

static inline enum dtype run_type_for(enum matrix_format format) {
    return format == FORMAT_NVFP4 ? DTYPE_NVFP4_PAIR : DTYPE_MXFP8;
}

/* Returns a view of outputs [first, first + count) of a single matrix that is not gated. `first`
 * is a multiple of matrix_slice_granule(), and for EXL3 so is `count`. The view copies `data`,
 * which may be NULL, and never follows it. `gemm` and `prefetch` take a slice as they take any
 * matrix, so a problem's heads count from the slice's first output. Nothing can be stored to a
 * slice. */
C_LINKAGE struct matrix matrix_slice(const struct matrix *whole, int32_t first, int32_t count);
C_LINKAGE int32_t matrix_slice_granule(enum matrix_format format);

/* Returns the number of outputs that `data` holds for each member. */
PORTABLE int32_t matrix_stored_outputs(const struct matrix *matrix) {
    return matrix->outputs_before + matrix->n + matrix->outputs_after;
}

PORTABLE int32_t matrix_halves(const struct matrix *matrix) {
    return matrix->gated ? 2 : 1;
}

/* Both exist in every build, so that memory can be planned for a GPU that is elsewhere. For a
 * slice they give the size of the whole. */
C_LINKAGE size_t matrix_bytes_cpu(const struct matrix *matrix);
C_LINKAGE size_t matrix_bytes_cuda(const struct matrix *matrix);

enum matrix_half { HALF_GATE, HALF_UP };

PORTABLE int32_t matrix_member(const struct matrix *matrix, int32_t index, enum matrix_half half) {
    return index * matrix_halves(matrix) + (int32_t)half;
}

/* The device must be idle before a stored matrix is used: kernels fetch weights early. */
struct matrix_store_args {
    const struct matrix *matrix; /* the struct is the host's */
    int32_t index;
    enum matrix_half half; /* HALF_GATE unless the matrix is gated */
    int32_t first_output;  /* a multiple of format_row_granule() */
    struct matrix_rows source;
    /* EXL3: the sum of `bits` over the members that precede this one, in any order that holds for
     * all stores to the matrix. */
    int32_t bits_before;
};

#endif
