#include "kernels/testing/rig.h"

struct routing {
    int32_t *ids;
    float *weights;
};

static struct routing routed(struct rig *rig, const float *logits, const float *bias,
                             struct route_args args) {
    size_t bytes = sizeof(float) * args.rows * args.picks;
    args.logits = put_bytes(rig, logits, sizeof *logits * args.rows * args.experts);
    args.bias = put_bytes(rig, bias, sizeof *bias * args.experts);
    args.expert_ids = poisoned(rig, bytes);
    args.weights = poisoned(rig, bytes);
    rig->device.ops->route(&rig->device, &args);
    assert_ok(device_finish(&rig->device));
    return (struct routing){get_bytes(rig, args.expert_ids, bytes),
                            get_bytes(rig, args.weights, bytes)};
}

KERNEL_TEST(route_picks_by_bias_weighs_without_it_and_breaks_ties_low, ON_BOTH) {
    static const float LOGITS[] = {0, 0, -30, 0, 30}, BIAS[] = {-1, 0, 2, 0, 0};
    struct routing routing = routed(
        rig, LOGITS, BIAS,
        (struct route_args){.rows = 1, .experts = 5, .picks = 3, .scale = 3, .normalise = true});
    assert_memory_equal(routing.ids, ((int32_t[]){1, 2, 4}), sizeof(int32_t[3]));
    assert_rows_near(routing.weights, (float[]){1, 0, 2}, 1, 3, 1e-6);
}

KERNEL_TEST(route_picks_real_experts_from_nans, ON_BOTH) {
    static const float LOGITS[] = {NAN, -NAN, INFINITY, NAN}, BIAS[4];
    struct routing routing =
        routed(rig, LOGITS, BIAS, (struct route_args){.rows = 1, .experts = 4, .picks = 4});
    assert_memory_equal(routing.ids, ((int32_t[]){0, 1, 2, 3}), sizeof(int32_t[4]));
}

KERNEL_TEST(route_matches_the_reference, ON_CUDA) {
    static const int32_t SHAPES[][3] = {
        {0, 8, 2}, {1, 288, 8}, {70, 288, 8}, {9, 7, 3}, {5, MAX_EXPERTS, MAX_EXPERTS_PER_TOKEN}};
    for (size_t i = 0; i < COUNT_OF(SHAPES); i++) {
        struct route_args args = {.rows = SHAPES[i][0],
                                  .experts = SHAPES[i][1],
                                  .picks = SHAPES[i][2],
                                  .scale = 2.5F,
                                  .normalise = i != 3};
        float *logits = host_normals(rig, (size_t)args.rows * args.experts, 1),
              *bias = host_normals(rig, args.experts, 0.1F);
        struct routing actual = routed(rig, logits, bias, args),
                       expected = routed(rig->reference, logits, bias, args);
        assert_memory_equal(actual.ids, expected.ids, sizeof(int32_t) * args.rows * args.picks);
        assert_rows_near(actual.weights, expected.weights, args.rows, args.picks, 1e-6);
    }
}

static struct sort_args sort_into_poison(struct rig *rig, const int32_t *ids, int32_t picks,
                                         int32_t experts) {
    return (struct sort_args){ids,
                              poisoned(rig, picks * sizeof *ids),
                              poisoned(rig, picks * sizeof *ids),
                              poisoned(rig, picks * sizeof(struct expert_tile)),
                              poisoned(rig, SORT_WORKSPACE_BYTES),
                              picks,
                              experts,
                              NARROW_TILE_ROWS};
}

KERNEL_TEST(route_sorts_its_picks_as_sort_does, ON_BOTH) {
    static const int32_t SHAPES[][3] = {{1, 288, 8}, {3, 5, 3}, {4, 20, 16}, {19, 4, 2}};
    for (size_t i = 0; i < COUNT_OF(SHAPES); i++) {
        int32_t rows = SHAPES[i][0], experts = SHAPES[i][1], picks = rows * SHAPES[i][2];
        size_t bytes = picks * sizeof(int32_t), tile_bytes = picks * sizeof(struct expert_tile);
        int32_t *ids = poisoned(rig, bytes);
        struct sort_args with = sort_into_poison(rig, ids, picks, experts),
                         after = sort_into_poison(rig, ids, picks, experts);
        PERFORM(rig, route, random_floats(rig, (size_t)rows * experts, 1),
                random_floats(rig, experts, 0.1F), ids, poisoned(rig, bytes), rows, experts,
                SHAPES[i][2], .sort = with);
        rig->device.ops->sort(&rig->device, &after);
        assert_memory_equal(get_bytes(rig, with.order, bytes), get_bytes(rig, after.order, bytes),
                            bytes);
        assert_memory_equal(get_bytes(rig, with.places, bytes), get_bytes(rig, after.places, bytes),
                            bytes);
        assert_memory_equal(get_bytes(rig, with.tiles, tile_bytes),
                            get_bytes(rig, after.tiles, tile_bytes), tile_bytes);
    }
}
