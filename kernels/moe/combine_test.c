#include "kernels/testing/rig.h"

static float *combined(struct rig *rig, int32_t rows, int32_t picks, int32_t width) {
    reseed(rig, rows);
    size_t count = (size_t)rows * picks;
    int32_t *places = host_zeros(rig, count, sizeof *places);
    for (size_t pick = 0; pick < count; pick++)
        places[pick] = random_int(rig, (int32_t)count);
    void *outputs = random_elements(rig, count * width, 1),
         *sums = random_elements(rig, (size_t)rows * width, 1);
    PERFORM(rig, combine, .expert_outputs = outputs,
            .places = put_bytes(rig, places, count * sizeof *places),
            .weights = random_floats(rig, count, 1), .sums = sums, .rows = rows, .picks = picks,
            .width = width);
    return get_elements(rig, sums, (size_t)rows * width);
}

KERNEL_TEST(combine_matches_the_reference, ON_CUDA) {
    static const int32_t SHAPES[][3] = {
        {0, 8, 16}, {1, 1, 16}, {7, 3, 1376}, {33, 8, 1024}, {2, MAX_EXPERTS_PER_TOKEN, 48}};
    for (size_t i = 0; i < COUNT_OF(SHAPES); i++) {
        const int32_t *s = SHAPES[i];
        assert_rows_near(combined(rig, s[0], s[1], s[2]),
                         combined(rig->reference, s[0], s[1], s[2]), s[0], s[2], BF16_TOLERANCE);
    }
}
