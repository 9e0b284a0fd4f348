#include "base/slice.h"
#include "kernels/testing/rig.h"

enum {
    QUERY = INDEX_HEADS * INDEX_DIM,
    TABLE_PAGES = 11,
    STRIDE = TABLE_PAGES * PAGE_POOLS,
    ROWS = 3 + 1 + 150
};

static const double FLOAT16_ROUNDING = 0x1p-11;

struct scored {
    float *scores;
    struct pool_range *ranges;
};

/* Some rows of a batch of three sequences, each from its pool `first_pool` on. The batch ends with
 * them. */
static struct scored scored(struct rig *rig, struct slice rows, int32_t first_pool) {
    reseed(rig, 1);
    struct span spans[] = {
        {.slot = 2, .position = 1021, .rows = 3},
        {.slot = 0, .position = 2, .rows = 1},
        {.slot = 1, .position = 2500, .rows = max_i32(rows.first + rows.count - 4, 1)}};
    struct batch batch = make_batch(rig, spans, COUNT_OF(spans), TABLE_PAGES);
    struct pool_range *ranges = host_zeros(rig, ROWS, sizeof *ranges);
    for (size_t s = 0; s < COUNT_OF(spans); s++)
        for (int32_t r = 0; r < spans[s].rows; r++)
            ranges[spans[s].first_row + r] = (struct pool_range){
                first_pool, max_i32(finished_pools(spans[s].position + r) - first_pool, 0)};
    void *keys = random_elements(rig, (size_t)TEST_SLOTS * STRIDE * INDEX_DIM, 1);
    float *queries = host_normals(rig, (size_t)ROWS * QUERY, 1),
          *weights = host_normals(rig, (size_t)ROWS * INDEX_HEADS, 1);
    size_t first = rows.first, count = rows.count;
    float *scores = poisoned(rig, count * STRIDE * sizeof *scores);
    float *peaks = poisoned(rig, count * STRIDE / PEAK_POOLS * sizeof *peaks);
    PERFORM(rig, scores, .batch = batch, .first_row = rows.first, .rows = rows.count,
            .queries = put_elements(rig, queries + first * QUERY, count * QUERY),
            .head_weights =
                put_bytes(rig, weights + first * INDEX_HEADS, count * sizeof(float[INDEX_HEADS])),
            .ranges = put_bytes(rig, ranges + first, count * sizeof *ranges),
            .index_key_cache = keys, .scores = scores, .peaks = peaks, .stride = STRIDE);
    scores = get_bytes(rig, scores, count * STRIDE * sizeof *scores);
    peaks = get_bytes(rig, peaks, count * STRIDE / PEAK_POOLS * sizeof *peaks);
    for (size_t row = 0; row < count; row++)
        for (size_t at = row * STRIDE; at + PEAK_POOLS <= row * STRIDE + ranges[first + row].count;
             at += PEAK_POOLS) {
            float peak = scores[at];
            for (size_t i = 1; i < PEAK_POOLS; i++)
                peak = fmaxf(peak, scores[at + i]);
            assert_same_floats(&peaks[at / PEAK_POOLS], &peak, 1);
        }
    return (struct scored){scores, ranges + first};
}

KERNEL_TEST(scores_count_a_pool_once_its_last_token_is_in, ON_CPU) {
    (void)rig;
    static const int32_t POOLS[] = {0, 0, 0, 1, 1, 1, 1, 2};
    for (int32_t position = 0; position < 8; position++)
        assert_int_equal(finished_pools(position), POOLS[position]);
}

KERNEL_TEST(scores_match_the_reference, ON_CUDA) {
    struct scored actual = scored(rig, (struct slice){0, ROWS}, 0),
                  expected = scored(rig->reference, (struct slice){0, ROWS}, 0);
    for (size_t row = 0; row < ROWS; row++)
        assert_rows_near(actual.scores + row * STRIDE, expected.scores + row * STRIDE, 1,
                         actual.ranges[row].count, FLOAT16_ROUNDING);
}

KERNEL_TEST(scores_keep_their_bits_for_any_rows_and_pools, ON_BOTH) {
    static const int32_t PARTS[][3] = {
        {0, 0, 0}, {2, 1, 0}, {1, 9, 3 * PAGE_POOLS}, {0, 11, 0}, {120, 33, 9 * PAGE_POOLS}};
    struct scored whole = scored(rig, (struct slice){0, ROWS}, 0);
    for (size_t i = 0; i < COUNT_OF(PARTS); i++) {
        disguise(rig, i + 3);
        struct scored part = scored(rig, (struct slice){PARTS[i][0], PARTS[i][1]}, PARTS[i][2]);
        for (size_t row = 0; row < (size_t)PARTS[i][1]; row++)
            assert_same_floats(part.scores + row * STRIDE,
                               whole.scores + (PARTS[i][0] + row) * STRIDE + PARTS[i][2],
                               part.ranges[row].count);
    }
}
