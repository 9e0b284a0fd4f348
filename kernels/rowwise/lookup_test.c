#include "kernels/testing/rig.h"

enum { TABLE_ROWS = 50 };

/* The table and the output begin `skew` values into their buffers. */
static void check(struct rig *rig, struct lookup_args args, size_t skew) {
    size_t width = args.width, count = args.rows * width, table_count = skew + TABLE_ROWS * width;
    float *table = host_normals(rig, table_count, 1);
    int32_t *ids = host_zeros(rig, args.rows, sizeof *ids);
    for (int32_t row = 0; row < args.rows; row++)
        ids[row] = random_int(rig, TABLE_ROWS);
    args.table = args.float_table
                     ? (float *)put_bytes(rig, table, table_count * sizeof *table) + skew
                     : element_at(rig, put_elements(rig, table, table_count), skew);
    args.output = args.float_output ? (float *)poisoned(rig, (skew + count) * sizeof(float)) + skew
                                    : element_at(rig, poisoned_elements(rig, skew + count), skew);
    args.ids = put_bytes(rig, ids, args.rows * sizeof *ids);
    args.table_rows = TABLE_ROWS;
    rig->device.ops->lookup(&rig->device, &args);
    assert_ok(device_finish(&rig->device));
    float *output = args.float_output ? get_bytes(rig, args.output, count * sizeof(float))
                                      : get_elements(rig, args.output, count);
    for (size_t row = 0; row < (size_t)args.rows; row++)
        assert_same_floats(output + row * width, table + skew + ids[row] * width, width);
}

KERNEL_TEST(lookup_copies_rows_of_any_type_length_and_alignment, ON_BOTH) {
    static const int32_t SHAPES[][2] = {{0, 8},    {3000, 1}, {700, 3},
                                        {1100, 8}, {9, 4104}, {3, 1027}};
    for (size_t i = 0; i < 8 * COUNT_OF(SHAPES); i++)
        check(rig,
              (struct lookup_args){.rows = SHAPES[i / 8][0],
                                   .width = SHAPES[i / 8][1],
                                   .float_table = i & 1,
                                   .float_output = i & 2},
              i / 4 % 2);
}

KERNEL_TEST(lookup_reports_ids_outside_the_table, ON_BOTH) {
    static const int32_t BAD[] = {-1, TABLE_ROWS, INT32_MAX, INT32_MIN};
    static const float ZEROS[8];
    for (size_t i = 0; i < COUNT_OF(BAD); i++) {
        void *output = poisoned_elements(rig, 8);
        rig->device.ops->lookup(
            &rig->device, &(struct lookup_args){random_elements(rig, (size_t)TABLE_ROWS * 8, 1),
                                                put_bytes(rig, &BAD[i], sizeof *BAD), output,
                                                .rows = 1, .table_rows = TABLE_ROWS, .width = 8});
        assert_fails_with(device_finish(&rig->device), "a row id is out of range");
        assert_same_floats(get_elements(rig, output, 8), ZEROS, 8);
    }
}

KERNEL_TEST(lookup_reaches_past_two_billion_elements, ON_CUDA) {
    enum { WIDTH = 4096, ROWS = (1 << 19) + 3 };
    if (!rig->thorough)
        skip();
    size_t last = (size_t)(ROWS - 1) * WIDTH, bytes = (last + WIDTH) * element_bytes(rig);
    void *table = zeroed(rig, bytes), *output = zeroed(rig, bytes);
    float *row = host_normals(rig, WIDTH, 1);
    overwrite_elements(rig, element_at(rig, table, last), row, WIDTH);
    int32_t *ids = host_zeros(rig, ROWS, sizeof *ids);
    ids[ROWS - 1] = ROWS - 1;
    PERFORM(rig, lookup, table, put_bytes(rig, ids, ROWS * sizeof *ids), output, .rows = ROWS,
            .table_rows = ROWS, .width = WIDTH);
    assert_same_floats(get_elements(rig, element_at(rig, output, last), WIDTH), row, WIDTH);
}
