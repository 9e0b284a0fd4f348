#include "worker/bench/synthetic.h"

#include "base/alloc.h"

static struct weight as_exl3(struct bench *bench, struct weight like, bool shared) {
    struct matrix matrix = like.matrix;
    enum { BITS = 4, F16_EIGHTH = 0x3000 };
    int32_t halves = matrix_halves(&matrix),
            scale_count = matrix.k + matrix.n + matrix.count * halves;
    matrix.format = FORMAT_EXL3;
    matrix.quantised_inputs = false;
    matrix.total_bits = BITS * matrix.count * halves;
    matrix.data = case_memory(bench, bench->gpu.ops->matrix_bytes(&matrix));
    uint16_t *scales = allocate(scale_count, sizeof *scales);
    for (int32_t i = 0; i < scale_count; i++)
        scales[i] = F16_EIGHTH | (counted_bits(3, i) & 0x80FF);
    struct matrix_rows rows = {.format = FORMAT_EXL3,
                               .rows = matrix.n,
                               .inputs = matrix.k,
                               .global_scale = 1,
                               .bits = BITS,
                               .codebook = CODEBOOK_MCG};
    const uint16_t *scale_pool = case_copy(bench, scales, scale_count * sizeof *scales);
    free(scales);
    size_t words = matrix_value_bytes(&rows) / sizeof(uint64_t) + (size_t)matrix.count * halves;
    uint64_t *codes = allocate(words, sizeof *codes);
    for (size_t i = 0; i < words; i++)
        codes[i] = counted_bits(4, i);
    const uint64_t *pool = case_copy(bench, codes, words * sizeof *codes);
    free(codes);
    for (int32_t member = 0; member < matrix.count * halves; member++) {
        rows.values = pool + member;
        rows.scales = scale_pool + (shared ? 0 : member);
        CALL(bench, matrix_store,
             (&(struct matrix_store_args){&matrix, member / halves, member % halves, 0, rows,
                                          BITS * member}));
    }
    must(device_finish(&bench->gpu));
    matrix_compare_rotations(&bench->gpu, &matrix);
    return (struct weight){.matrix = matrix, .outputs = like.outputs};
}

struct mlp_weights synthetic_exl3(struct bench *bench, const struct mlp_weights *like,
                                  bool shared) {
    return (struct mlp_weights){as_exl3(bench, like->gate_up, shared),
                                as_exl3(bench, like->down, false)};
}
