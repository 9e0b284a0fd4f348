#include "kernels/testing/matrices.h"

/* A stray address would fail the device. */
KERNEL_TEST(prefetch_is_harmless_whatever_the_tiles_hold, ON_BOTH) {
    enum { EXPERTS = 3, OUTPUTS = 72, INPUTS = 256 };
    static const struct expert_tile TILES[] = {{2, 0, 1}, {INT32_MAX, 1, 1}, {-5, 2, 1}};
    struct matrix_rows rows[EXPERTS];
    for (size_t i = 0; i < EXPERTS; i++)
        rows[i] = random_rows(rig, FORMAT_NVFP4, OUTPUTS, INPUTS);
    struct matrix experts = put_matrix(rig, rows, EXPERTS, false, (struct slice){0, OUTPUTS}),
                  dense = put_matrix(rig, rows, 1, false, (struct slice){0, OUTPUTS});
    size_t bytes = rig->device.ops->matrix_bytes(&experts);
    const void *before = get_bytes(rig, experts.data, bytes);
    PERFORM(rig, prefetch, .matrices = {&dense, &dense});
    PERFORM(rig, prefetch, .matrices = {&experts}, .tiles = put_bytes(rig, TILES, sizeof TILES),
            .tile_count = COUNT_OF(TILES));
    assert_memory_equal(get_bytes(rig, experts.data, bytes), before, bytes);
}
