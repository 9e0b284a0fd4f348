#include "kernels/testing/shards.h"

static void assert_joins(struct rig *rig, struct gathered input, const uint8_t *whole,
                         int32_t rows) {
    size_t bytes = (size_t)rows * input.bounds[input.ranks];
    void *joined = poisoned(rig, bytes);
    PERFORM(rig, assemble, input, joined, rows);
    assert_memory_equal(get_bytes(rig, joined, bytes), whole, bytes);
}

/* Cuts `whole`, joins it again, and returns the digest. */
static uint64_t rejoin(struct rig *rig, const uint8_t *whole, int32_t rows, struct gathered cut) {
    cut.digest = zeroed(rig, sizeof *cut.digest);
    assert_joins(rig, put_shards(rig, whole, rows, cut), whole, rows);
    return *(uint64_t *)get_bytes(rig, cut.digest, sizeof *cut.digest);
}

KERNEL_TEST(assemble_joins_parts_and_its_digest_sees_every_change, ON_BOTH) {
    enum { ROW_BYTES = 4112 };
    static const int32_t ROWS[] = {1, 37, 1500};
    for (size_t i = 0; i < COUNT_OF(ROWS); i++) {
        uint8_t *whole = (uint8_t *)host_normals(rig, ROWS[i] * ROW_BYTES / 4, 1);
        struct gathered two = {.bounds = {0, 2048, ROW_BYTES}, .ranks = 2, .number = 1};
        struct gathered four = {.bounds = {0, 16, 16, 3008, ROW_BYTES}, .ranks = 4, .number = 1};
        uint64_t digest = rejoin(rig->reference, whole, ROWS[i], two);
        assert_int_equal(rejoin(rig, whole, ROWS[i], two), digest);
        assert_int_equal(rejoin(rig, whole, ROWS[i], four), digest);
        two.number++;
        assert_int_not_equal(rejoin(rig, whole, ROWS[i], two), digest);
        two.number--;
        two.first_row++;
        assert_int_not_equal(rejoin(rig, whole, ROWS[i], two), digest);
        size_t place = random_int(rig, ROWS[i] * ROW_BYTES);
        whole[place] ^= 16;
        assert_int_not_equal(rejoin(rig, whole, ROWS[i], four), digest);
        whole[place] ^= 16;
        uint8_t first[16];
        memcpy(first, whole, 16);
        memcpy(whole, whole + 16, 16);
        memcpy(whole + 16, first, 16);
        assert_int_not_equal(rejoin(rig, whole, ROWS[i], four), digest);
    }
}

KERNEL_TEST(assemble_can_leave_out_the_whole_or_the_digest, ON_BOTH) {
    enum { ROWS = 3, ROW_BYTES = 80 };
    uint8_t *data = (uint8_t *)host_normals(rig, ROWS * ROW_BYTES / 4, 1);
    struct gathered input = put_uneven_shards(rig, data, ROWS, ROW_BYTES, 2);
    assert_joins(rig, input, data, ROWS);
    assert_digested(rig, input, ROWS);
    input.digest = NULL;
    assert_joins(rig, input, data, ROWS);
}
