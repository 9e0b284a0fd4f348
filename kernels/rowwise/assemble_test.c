#include "kernels/testing/rig.h"

/* Cuts `whole` at the bounds into shards on the device, with poison where it will be joined. */
static struct assemble_output cut(struct rig *rig, const uint8_t *whole, int32_t rows,
                                  struct gathered input) {
    size_t row_bytes = input.bounds[input.ranks];
    for (int32_t rank = 0; rank < input.ranks; rank++) {
        size_t width = input.bounds[rank + 1] - input.bounds[rank];
        uint8_t *shard = host_zeros(rig, rows, width);
        for (size_t row = 0; row < (size_t)rows; row++)
            memcpy(shard + row * width, whole + row * row_bytes + input.bounds[rank], width);
        input.shards[rank] = put_bytes(rig, shard, rows * width);
    }
    return (struct assemble_output){input, poisoned(rig, rows * row_bytes), rows};
}

static void assert_joined(struct rig *rig, struct assemble_output output, const uint8_t *whole) {
    size_t bytes = (size_t)output.rows * output.input.bounds[output.input.ranks];
    assert_memory_equal(get_bytes(rig, output.whole, bytes), whole, bytes);
}

/* Cuts `whole`, joins it again, and returns the digest. */
static uint64_t rejoin(struct rig *rig, const uint8_t *whole, int32_t rows, struct gathered input) {
    input.digest = zeroed(rig, sizeof *input.digest);
    struct assemble_output output = cut(rig, whole, rows, input);
    PERFORM(rig, assemble, {output});
    assert_joined(rig, output, whole);
    return *(uint64_t *)get_bytes(rig, input.digest, sizeof *input.digest);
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

KERNEL_TEST(assemble_joins_a_second_output_in_the_same_call, ON_BOTH) {
    enum { WIDE_BYTES = 9 * 4096, NARROW_BYTES = 48 };
    uint8_t *data = (uint8_t *)host_normals(rig, WIDE_BYTES / 4, 1);
    struct gathered wide = {.bounds = {0, 2048, 4096, WIDE_BYTES}, .ranks = 3, .number = 1},
                    narrow = {.bounds = {0, 32, NARROW_BYTES}, .ranks = 2, .number = 2};
    uint64_t expected =
        rejoin(rig->reference, data, 1, wide) + rejoin(rig->reference, data, 1, narrow);
    wide.digest = narrow.digest = zeroed(rig, sizeof expected);
    struct assemble_output first = cut(rig, data, 1, narrow), second = cut(rig, data, 1, wide);
    PERFORM(rig, assemble, {first, second});
    assert_int_equal(*(uint64_t *)get_bytes(rig, wide.digest, sizeof expected), expected);
    assert_joined(rig, first, data);
    assert_joined(rig, second, data);
}

KERNEL_TEST(assemble_can_leave_out_the_whole_or_the_digest, ON_BOTH) {
    enum { ROWS = 3, ROW_BYTES = 80 };
    uint8_t *data = (uint8_t *)host_normals(rig, ROWS * ROW_BYTES / 4, 1);
    struct gathered input = {.bounds = {0, 32, ROW_BYTES}, .ranks = 2, .number = 1};
    uint64_t expected = rejoin(rig->reference, data, ROWS, input);
    struct assemble_output joined = cut(rig, data, ROWS, input),
                           digested = {joined.input, NULL, ROWS};
    digested.input.digest = zeroed(rig, sizeof expected);
    PERFORM(rig, assemble, {joined, digested});
    assert_joined(rig, joined, data);
    assert_int_equal(*(uint64_t *)get_bytes(rig, digested.input.digest, sizeof expected), expected);
}
