#include "worker/runner/ops/exl3.h"

bool rotate_for_experts(struct pass *pass, const struct matrix *gate_up, struct routing routing,
                        struct tensor *x) {
    if (gate_up->format != FORMAT_EXL3)
        return false;
    /* Scratch is planned before the rotations are read, so the room is taken in any case. */
    struct tensor rotated = new_activations(pass, *x, x->columns);
    if (!gate_up->shares_rotation || routing.tile_rows != WIDE_TILE_ROWS)
        return false;
    struct exl3_rotate_args *args = APPEND(pass, exl3_rotate, .matrix = gate_up, .rows = x->rows,
                                           .input_stride = (int32_t)x->stride);
    declare_strided(pass, &args->input, READS, *x, pass->activation_type);
    declare(pass, &args->output, WRITES, rotated, pass->activation_type, gate_up->k);
    *x = rotated;
    return true;
}

bool hidden_is_rotated(const struct mlp_weights *experts, struct routing routing) {
    return routing.tile_rows == WIDE_TILE_ROWS && experts->gate_up.matrix.format == FORMAT_EXL3 &&
           experts->down.matrix.format == FORMAT_EXL3;
}
