#include "kernels/testing/rig.h"

static struct sort_args start_sort(struct rig *rig, const int32_t *ids, int32_t picks,
                                   int32_t experts) {
    size_t bytes = picks * sizeof *ids;
    int32_t tile_rows = random_int(rig, 2) ? NARROW_TILE_ROWS : WIDE_TILE_ROWS;
    struct sort_args args = {.expert_ids = put_bytes(rig, ids, bytes),
                             .order = poisoned(rig, bytes),
                             .places = poisoned(rig, bytes),
                             .tiles = poisoned(rig, expert_tile_count(picks, experts, tile_rows) *
                                                        sizeof(struct expert_tile)),
                             .workspace = poisoned(rig, SORT_WORKSPACE_BYTES),
                             .picks = picks,
                             .experts = experts,
                             .tile_rows = tile_rows};
    rig->device.ops->sort(&rig->device, &args);
    return args;
}

static void check_sorted(struct rig *rig, const int32_t *ids, struct sort_args args) {
    const int32_t *order = get_bytes(rig, args.order, args.picks * sizeof *ids);
    const int32_t *places = get_bytes(rig, args.places, args.picks * sizeof *ids);
    for (int32_t i = 0; i < args.picks; i++) {
        assert_in_range(order[i], 0, args.picks - 1);
        assert_int_equal(places[order[i]], i);
        if (i > 0)
            assert_true(ids[order[i - 1]] < ids[order[i]] ||
                        (ids[order[i - 1]] == ids[order[i]] && order[i - 1] < order[i]));
    }
    int32_t count = expert_tile_count(args.picks, args.experts, args.tile_rows), covered = 0;
    const struct expert_tile *tiles = get_bytes(rig, args.tiles, count * sizeof *tiles);
    for (const struct expert_tile *tile = tiles; tile < tiles + count; covered += tile++->count) {
        assert_in_range(tile->count, covered < args.picks,
                        min_i32(args.tile_rows, args.picks - covered));
        if (tile->count == 0)
            continue;
        assert_int_equal(tile->first, covered);
        assert_int_equal(ids[order[covered]], tile->expert);
        assert_int_equal(ids[order[covered + tile->count - 1]], tile->expert);
    }
    assert_int_equal(covered, args.picks);
}

KERNEL_TEST(sort_is_stable_and_its_tiles_cover_each_expert, ON_BOTH) {
    static const int32_t PICKS[] = {0, 1, 8, 33, 128, 129, 1024, 1025, 2305, 16384, 40001, 262144};
    static const int32_t EXPERTS[][2] = {{288, 288}, {288, 3}, {1, 1}, {MAX_EXPERTS, MAX_EXPERTS}};
    for (size_t i = 0; i < (COUNT_OF(PICKS) - !rig->thorough) * COUNT_OF(EXPERTS); i++) {
        int32_t picks = PICKS[i / COUNT_OF(EXPERTS)], *ids = host_zeros(rig, picks, sizeof *ids);
        int32_t experts = EXPERTS[i % COUNT_OF(EXPERTS)][0],
                busy = EXPERTS[i % COUNT_OF(EXPERTS)][1];
        for (int32_t pick = 0; pick < picks; pick++)
            ids[pick] = experts - 1 - random_int(rig, busy);
        struct sort_args args = start_sort(rig, ids, picks, experts);
        assert_ok(device_finish(&rig->device));
        check_sorted(rig, ids, args);
    }
}

KERNEL_TEST(sort_reports_ids_out_of_range, ON_BOTH) {
    static const int32_t BAD[] = {-1, 288, INT32_MAX, INT32_MIN};
    for (size_t i = 0; i < 2 * COUNT_OF(BAD); i++) {
        int32_t picks = i % 2 ? 40000 : 8, *ids = host_zeros(rig, picks, sizeof *ids);
        for (int32_t pick = 0; pick < picks; pick++)
            ids[pick] = random_int(rig, 288);
        ids[picks - 2] = BAD[i / 2];
        struct sort_args args = start_sort(rig, ids, picks, 288);
        assert_fails_with(device_finish(&rig->device), "an expert id is out of range");
        ids[picks - 2] = 0;
        check_sorted(rig, ids, args);
    }
}
