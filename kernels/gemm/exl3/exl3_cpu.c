/* The CPU holds a run of outputs as a checkpoint would hold that run alone. */
#include "kernels/device/cpu_math.h"
#include "kernels/device/device.h"
#include "kernels/gemm/exl3/exl3.h"

/* Rounds to nearest, with ties to even. No codebook's value overflows, or is a subnormal that
 * needs rounding. */
static float rounded_to_f16(float value) {
    uint32_t bits = float_bits(value);
    return bits_float((bits + 0xFFF + (bits >> 13 & 1)) & ~0x1FFFU);
}

/* float32 holds the sums and the product exactly. */
float codebook_value(enum exl3_codebook codebook, uint16_t state) {
    uint32_t hash = state * codebook_multiplier(codebook) + codebook_increment(codebook);
    if (codebook == CODEBOOK_MUL1) {
        uint32_t sum = (hash & 0xFF) + (hash >> 8 & 0xFF) + (hash >> 16 & 0xFF) + (hash >> 24);
        return rounded_to_f16((float)(1024 + sum) * f16_value(MUL1_SLOPE) + f16_value(MUL1_OFFSET));
    }
    uint32_t halves = (hash & FOLD_MASK) ^ FOLD_FLIPS;
    return rounded_to_f16(f16_value((uint16_t)halves) + f16_value((uint16_t)(halves >> 16)));
}

/* Writes the tile at [output][input] from `corner` on. */
static void decode_tile(const struct matrix_rows *source, const uint32_t *words, float *corner,
                        size_t stride) {
    uint64_t recent = words[8 * source->bits - 1];
    int32_t unread = 0;
    for (int32_t p = 0; p < EXL3_TILE * EXL3_TILE; p++) {
        if (unread < source->bits) {
            recent = recent << 32 | *words++;
            unread += 32;
        }
        unread -= source->bits;
        int32_t output = p / 32 + p / 4 % 2 * 8, input = p / 8 % 4 * 2 + p % 2 + p / 2 % 2 * 8;
        corner[output * stride + input] =
            codebook_value(source->codebook, (uint16_t)(recent >> unread));
    }
}

/* Decodes EXL3_RUN outputs by EXL3_RUN inputs of Q. */
static void decode_square(const struct matrix_rows *source, int32_t first_output,
                          int32_t first_input, float *corner, size_t stride) {
    for (int32_t k = 0; k < EXL3_RUN; k += EXL3_TILE)
        for (int32_t n = 0; n < EXL3_RUN; n += EXL3_TILE) {
            size_t tile = (size_t)(first_input + k) / EXL3_TILE * (source->rows / EXL3_TILE) +
                          (first_output + n) / EXL3_TILE;
            decode_tile(source, (const uint32_t *)source->values + tile * 8 * source->bits,
                        corner + n * stride + k, stride);
        }
}

/* Applies the Hadamard transform, times sqrt(EXL3_RUN), to each of `width` neighbouring columns. */
static inline void rotate(float *x, size_t stride, int32_t width) {
    for (int32_t gap = 1; gap < EXL3_RUN; gap *= 2)
        for (int32_t first = 0; first < EXL3_RUN; first += 2 * gap)
            for (int32_t i = first; i < first + gap; i++)
                for (int32_t column = 0; column < width; column++) {
                    float *low = x + i * stride + column, *high = low + gap * stride;
                    float sum = *low + *high;
                    *high = *low - *high;
                    *low = sum;
                }
}

void exl3_decode(const struct matrix_rows *source, float *weights) {
    const uint16_t *suh = source->scales, *svh = suh + source->inputs;
    size_t stride = source->inputs;
    for (int32_t n = 0; n < source->rows; n += EXL3_RUN)
        for (int32_t k = 0; k < source->inputs; k += EXL3_RUN) {
            float *corner = weights + n * stride + k;
            decode_square(source, n, k, corner, stride);
            rotate(corner, stride, EXL3_RUN);
            for (int32_t i = 0; i < EXL3_RUN; i++) {
                float *row = corner + i * stride;
                float scale = f16_value(svh[n + i]) * (source->global_scale / EXL3_RUN);
                rotate(row, 1, 1);
                for (int32_t j = 0; j < EXL3_RUN; j++)
                    row[j] *= f16_value(suh[k + j]) * scale;
            }
        }
}

static struct exl3_places places_in(const struct matrix *matrix, int32_t number,
                                    struct exl3_member member, int32_t first_output) {
    struct exl3_layout layout = exl3_layout_of(matrix);
    char *data = matrix->data;
    int32_t outputs = matrix_stored_outputs(matrix);
    first_output += matrix->outputs_before;
    uint16_t *suh = exl3_suh(matrix, number);
    char *trellis = data + layout.trellis_offset +
                    trellis_bytes(member.bits_before, outputs, matrix->k) +
                    trellis_bytes(member.bits, first_output, matrix->k);
    return (struct exl3_places){(struct exl3_member *)data + number, member, suh,
                                suh + matrix->k + first_output, (uint32_t *)trellis};
}

struct exl3_places exl3_places_of(const struct matrix_store_args *args) {
    const struct matrix_rows *rows = &args->source;
    struct exl3_member member = {rows->bits, args->bits_before, rows->codebook, rows->global_scale};
    int32_t number = matrix_member(args->matrix, args->index, args->half);
    return places_in(args->matrix, number, member, args->first_output);
}

void exl3_store_cpu(const struct matrix_store_args *args) {
    const struct matrix_rows *source = &args->source;
    const uint16_t *scales = source->scales;
    struct exl3_places to = exl3_places_of(args);
    *to.entry = to.member;
    memcpy(to.suh, scales, source->inputs * sizeof *scales);
    memcpy(to.svh, scales + source->inputs, source->rows * sizeof *scales);
    size_t bytes = trellis_bytes(source->bits, EXL3_RUN, EXL3_TILE);
    size_t runs = source->rows / EXL3_RUN, depth = source->inputs / EXL3_TILE;
    for (size_t i = 0; i < runs * depth; i++)
        memcpy((char *)to.trellis + i * bytes,
               (const char *)source->values + (i % depth * runs + i / depth) * bytes, bytes);
}

void exl3_rotate_run_cpu(float *to, const float *from, const uint16_t *suh) {
    for (int32_t i = 0; i < EXL3_RUN; i++)
        to[i] = from[i] * f16_value(suh[i]);
    rotate(to, 1, 1);
}

void exl3_rotate_cpu(struct device *device, const struct exl3_rotate_args *args) {
    (void)device;
    size_t inputs = args->matrix->k;
    for (size_t row = 0; row < (size_t)args->rows; row++)
        for (size_t k = 0; k < inputs; k += EXL3_RUN)
            exl3_rotate_run_cpu((float *)args->output + row * inputs + k,
                                (const float *)args->input + row * args->input_stride + k,
                                exl3_suh(args->matrix, 0) + k);
}

void exl3_multiply_cpu(const struct matrix *matrix, int32_t member, int32_t first_output,
                       const float *const *inputs, int32_t rows, bool rotated,
                       float (*sums)[EXL3_RUN]) {
    struct exl3_places at =
        places_in(matrix, member, ((struct exl3_member *)matrix->data)[member], first_output);
    struct matrix_rows run = {.rows = EXL3_RUN,
                              .values = at.trellis,
                              .bits = at.member.bits,
                              .codebook = at.member.codebook};
    memset(sums, 0, rows * sizeof *sums);
    for (int32_t k = 0; k < matrix->k; k += EXL3_RUN) {
        float square[EXL3_RUN * EXL3_RUN], x[EXL3_RUN];
        decode_square(&run, 0, k, square, EXL3_RUN);
        for (int32_t r = 0; r < rows; r++) {
            if (rotated)
                memcpy(x, inputs[r] + k, sizeof x);
            else
                exl3_rotate_run_cpu(x, inputs[r] + k, at.suh + k);
            for (size_t n = 0; n < EXL3_RUN; n++)
                sums[r][n] += dot(square + n * EXL3_RUN, x, EXL3_RUN);
        }
    }
    for (int32_t r = 0; r < rows; r++) {
        rotate(sums[r], 1, 1);
        for (int32_t n = 0; n < EXL3_RUN; n++)
            sums[r][n] *= f16_value(at.svh[n]) * (at.member.global_scale / EXL3_RUN);
    }
}
