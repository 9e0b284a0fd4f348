#include "kernels/testing/shards.h"

struct gathered put_shards(struct rig *rig, const void *whole, int32_t rows, struct gathered cut) {
    size_t row_bytes = cut.bounds[cut.ranks];
    for (int32_t rank = 0; rank < cut.ranks; rank++) {
        size_t width = cut.bounds[rank + 1] - cut.bounds[rank];
        char *shard = host_zeros(rig, rows, width);
        for (size_t row = 0; row < (size_t)rows; row++)
            memcpy(shard + row * width, (const char *)whole + row * row_bytes + cut.bounds[rank],
                   width);
        cut.shards[rank] = width > 0 ? put_bytes(rig, shard, rows * width) : NULL;
    }
    return cut;
}

struct gathered put_uneven_shards(struct rig *rig, const void *whole, int32_t rows,
                                  size_t row_bytes, int32_t ranks) {
    static const size_t SEVENTHS[MAX_RANKS][MAX_RANKS] = {{0}, {0, 3}, {0, 2, 6}, {0, 3, 3, 5}};
    struct gathered cut = {.ranks = ranks, .number = 1, .digest = zeroed(rig, sizeof(uint64_t))};
    for (int32_t rank = 0; rank < ranks; rank++)
        cut.bounds[rank] = row_bytes / 16 * SEVENTHS[ranks - 1][rank] / 7 * 16;
    cut.bounds[ranks] = row_bytes;
    return put_shards(rig, whole, rows, cut);
}

void assert_digested(struct rig *rig, struct gathered input, int32_t rows) {
    assert_ok(device_finish(&rig->device));
    uint64_t actual = *(uint64_t *)get_bytes(rig, input.digest, sizeof actual);
    input.digest = zeroed(rig, sizeof actual);
    PERFORM(rig, assemble, input, NULL, rows);
    assert_int_equal(actual, *(uint64_t *)get_bytes(rig, input.digest, sizeof actual));
    assert_true(actual != 0 || rows == 0);
}
