#include "kernels/testing/rig.h"

/* Cuts `whole` at the bounds, joins it again, and returns the digest. */
static uint64_t rejoin(struct rig *rig, const uint8_t *whole, struct assemble_args args) {
    size_t row_bytes = args.bounds[args.ranks];
    for (int32_t rank = 0; rank < args.ranks; rank++) {
        size_t width = args.bounds[rank + 1] - args.bounds[rank];
        uint8_t *part = host_zeros(rig, args.rows, width);
        for (size_t row = 0; row < (size_t)args.rows; row++)
            memcpy(part + row * width, whole + row * row_bytes + args.bounds[rank], width);
        args.parts[rank] = put_bytes(rig, part, args.rows * width);
    }
    args.whole = poisoned(rig, args.rows * row_bytes);
    args.digest = zeroed(rig, sizeof *args.digest);
    struct assemble_args second = args.also ? *args.also : args;
    second.digest = args.digest;
    args.also = args.also ? &second : NULL;
    rig->device.ops->assemble(&rig->device, &args);
    assert_ok(device_finish(&rig->device));
    assert_memory_equal(get_bytes(rig, args.whole, args.rows * row_bytes), whole,
                        args.rows * row_bytes);
    return *(uint64_t *)get_bytes(rig, args.digest, sizeof *args.digest);
}

KERNEL_TEST(assemble_joins_parts_and_its_digest_sees_every_change, ON_BOTH) {
    enum { ROW_BYTES = 4112 };
    static const int32_t ROWS[] = {1, 37, 1500};
    for (size_t i = 0; i < COUNT_OF(ROWS); i++) {
        uint8_t *whole = (uint8_t *)host_normals(rig, ROWS[i] * ROW_BYTES / 4, 1);
        struct assemble_args two = {
            .bounds = {0, 2048, ROW_BYTES}, .ranks = 2, .rows = ROWS[i], .key = 1};
        struct assemble_args four = {
            .bounds = {0, 16, 16, 3008, ROW_BYTES}, .ranks = 4, .rows = ROWS[i], .key = 1};
        uint64_t digest = rejoin(rig->reference, whole, two);
        assert_int_equal(rejoin(rig, whole, two), digest);
        assert_int_equal(rejoin(rig, whole, four), digest);
        two.key++;
        assert_int_not_equal(rejoin(rig, whole, two), digest);
        size_t place = random_int(rig, ROWS[i] * ROW_BYTES);
        whole[place] ^= 16;
        assert_int_not_equal(rejoin(rig, whole, four), digest);
        whole[place] ^= 16;
        uint8_t first[16];
        memcpy(first, whole, 16);
        memcpy(whole, whole + 16, 16);
        memcpy(whole + 16, first, 16);
        assert_int_not_equal(rejoin(rig, whole, four), digest);
    }
}

KERNEL_TEST(assemble_joins_a_second_output_in_the_same_call, ON_BOTH) {
    enum { WIDE_BYTES = 9 * 4096, NARROW_BYTES = 48 };
    uint8_t *data = (uint8_t *)host_normals(rig, WIDE_BYTES / 4, 1);
    struct assemble_args wide = {.bounds = {0, 2048, WIDE_BYTES}, .ranks = 2, .rows = 1, .key = 1},
                         narrow = {
                             .bounds = {0, 32, NARROW_BYTES}, .ranks = 2, .rows = 1, .key = 2};
    uint64_t expected = rejoin(rig->reference, data, wide) + rejoin(rig->reference, data, narrow);
    wide.parts[0] = put_bytes(rig, data, wide.bounds[1]);
    wide.parts[1] = put_bytes(rig, data + wide.bounds[1], WIDE_BYTES - wide.bounds[1]);
    wide.whole = poisoned(rig, WIDE_BYTES);
    narrow.also = &wide;
    assert_int_equal(rejoin(rig, data, narrow), expected);
    assert_memory_equal(get_bytes(rig, wide.whole, WIDE_BYTES), data, WIDE_BYTES);
}
