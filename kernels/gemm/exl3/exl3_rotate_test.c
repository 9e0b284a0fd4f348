#include "kernels/testing/matrices.h"

enum { EXPERTS = 3, PICKS = 2, HIDDEN = 384, WIDTH = 384, FIRST_WIDTH = 256, SKIPPED = 3 };

/* Every member draws a width and a codebook of its own. Half have 4 bits, for which there is extra
 * code. */
static void draw_members(struct rig *rig, struct matrix_rows *members, int32_t count,
                         int32_t outputs, int32_t inputs, bool shared) {
    for (int32_t i = 0; i < count; i++) {
        members[i] = random_int(rig, 2) ? random_rows(rig, FORMAT_EXL3, outputs, inputs)
                                        : random_trellis(rig, 4, random_int(rig, CODEBOOK_MUL1 + 1),
                                                         outputs, inputs);
        if (shared && i > 0)
            memcpy((void *)members[i].scales, members[0].scales, inputs * sizeof(uint16_t));
    }
}

KERNEL_TEST(exl3_members_share_a_rotation_only_if_all_of_suh_is_equal, ON_BOTH) {
    struct matrix_rows members[2 * EXPERTS];
    draw_members(rig, members, 2 * EXPERTS, EXL3_RUN, HIDDEN, true);
    for (int differs = 0; differs < 2; differs++) {
        ((uint16_t *)members[2 * EXPERTS - 1].scales)[HIDDEN - 1] ^= differs;
        struct matrix matrix = put_matrix(rig, members, EXPERTS, true, (struct slice){0, EXL3_RUN});
        matrix_compare_rotations(&rig->device, &matrix);
        assert_int_equal(matrix.shares_rotation, !differs);
    }
}

/* Two ranks hold the gates and ups, and each one's outputs are a shard of down's input. */
struct layer {
    struct matrix gate_ups[2], down;
    struct gemm_args routed;
    int32_t *order, rows;
    void *x;
};

/* The first expert takes half of the picks. The calls begin inside the first tile. */
static void route_rows(struct rig *rig, struct layer *layer, int32_t rows) {
    int32_t picks = rows * PICKS, *ids = host_zeros(rig, picks, sizeof *ids);
    for (int32_t pick = 0; pick < picks; pick++)
        ids[pick] = pick % 2 ? 1 + random_int(rig, EXPERTS - 1) : 0;
    size_t id_bytes = picks * sizeof *ids;
    struct expert_tile *tiles =
        poisoned(rig, expert_tile_count(picks, EXPERTS, WIDE_TILE_ROWS) * sizeof *tiles);
    layer->rows = rows;
    layer->x = random_elements(rig, (size_t)rows * (HIDDEN + 8), 1);
    layer->order = poisoned(rig, id_bytes);
    PERFORM(rig, sort, .expert_ids = put_bytes(rig, ids, id_bytes), .order = layer->order,
            .places = poisoned(rig, id_bytes), .tiles = tiles,
            .workspace = poisoned(rig, SORT_WORKSPACE_BYTES), .picks = picks, .experts = EXPERTS,
            .tile_rows = WIDE_TILE_ROWS);
    layer->routed = (struct gemm_args){.m = picks - SKIPPED,
                                       .swiglu_limit = 1.5F,
                                       .tiles = tiles,
                                       .picks = picks,
                                       .tile_rows = WIDE_TILE_ROWS,
                                       .first_row = SKIPPED};
}

enum { ROTATE_X = 1, ROTATE_HIDDEN = 2, IN_SHARDS = 4 };

static float *run_layer(struct rig *rig, const struct layer *layer, unsigned form) {
    size_t m = layer->routed.m;
    struct gemm_args up = layer->routed, down = layer->routed;
    void *rotated = poisoned_elements(rig, (size_t)layer->rows * HIDDEN),
         *hidden = poisoned_elements(rig, m * WIDTH), *output = poisoned_elements(rig, m * HIDDEN);
    assert_ok(device_finish(&rig->device));
    up.row_map = layer->order + SKIPPED;
    up.picks_per_input = PICKS;
    up.rotated_input = form & ROTATE_X;
    up.rotate_for = form & ROTATE_HIDDEN ? &layer->down : NULL;
    if (up.rotated_input)
        rig->device.ops->exl3_rotate(&rig->device,
                                     &(struct exl3_rotate_args){layer->gate_ups, layer->x, rotated,
                                                                layer->rows, HIDDEN + 8});
    for (int32_t rank = 0; rank < 2; rank++, up.rotate_from = FIRST_WIDTH) {
        const struct matrix *matrix = &layer->gate_ups[rank];
        void *shard = element_at(rig, hidden, up.rotate_from * (form & IN_SHARDS ? m : 1));
        up.problems[0] =
            (struct gemm_problem){.matrix = matrix,
                                  .input = up.rotated_input ? rotated : layer->x,
                                  .input_stride = up.rotated_input ? HIDDEN : HIDDEN + 8,
                                  .output = shard,
                                  .output_stride = form & IN_SHARDS ? matrix->n : WIDTH};
        rig->device.ops->gemm(&rig->device, &up);
        down.input_shards.shards[rank] = shard;
        down.input_shards.bounds[rank + 1] = (up.rotate_from + matrix->n) * element_bytes(rig);
    }
    down.input_shards.ranks = form & IN_SHARDS ? 2 : 0;
    down.rotated_input = form & ROTATE_HIDDEN;
    down.problems[0] = (struct gemm_problem){&layer->down, hidden, WIDTH, output, HIDDEN, false, 0};
    rig->device.ops->gemm(&rig->device, &down);
    assert_ok(device_finish(&rig->device));
    return get_elements(rig, output, m * HIDDEN);
}

static struct layer draw_layer(struct rig *rig, bool shared) {
    struct matrix_rows gate_ups[2 * EXPERTS], downs[EXPERTS];
    draw_members(rig, gate_ups, 2 * EXPERTS, WIDTH, HIDDEN, shared);
    draw_members(rig, downs, EXPERTS, HIDDEN, WIDTH, false);
    struct layer layer = {
        .gate_ups = {put_matrix(rig, gate_ups, EXPERTS, true, (struct slice){0, FIRST_WIDTH}),
                     put_matrix(rig, gate_ups, EXPERTS, true,
                                (struct slice){FIRST_WIDTH, WIDTH - FIRST_WIDTH})},
        .down = put_matrix(rig, downs, EXPERTS, false, (struct slice){0, HIDDEN})};
    matrix_compare_rotations(&rig->device, layer.gate_ups);
    return layer;
}

/* The rows reach every height of tile. Half of the layers cannot rotate x ahead. */
KERNEL_TEST(exl3_experts_keep_their_bits_when_inputs_are_rotated_ahead, ON_BOTH) {
    static const int32_t ROWS[] = {4, 5, 21, 45, 55, 64, 72, 139};
    size_t layers = rig->device.kind == DEVICE_CPU ? 2 : 3 * COUNT_OF(ROWS) - 2;
    for (size_t i = 0; i < layers; i++) {
        struct layer layer = draw_layer(rig, (i + i / COUNT_OF(ROWS)) % 2 == 0);
        disguise(rig, i / 2);
        route_rows(rig, &layer, ROWS[i % COUNT_OF(ROWS)]);
        const float *expected = run_layer(rig, &layer, 0);
        unsigned x = layer.gate_ups[0].shares_rotation ? ROTATE_X : 0;
        const unsigned forms[] = {x, x | ROTATE_HIDDEN, x | ROTATE_HIDDEN | IN_SHARDS};
        for (size_t j = !x; j < COUNT_OF(forms); j++)
            assert_same_floats(run_layer(rig, &layer, forms[j]), expected,
                               (size_t)layer.routed.m * HIDDEN);
        release_all(rig);
    }
}
