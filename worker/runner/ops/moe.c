#include "worker/runner/ops/ops.h"

struct routing route(struct pass *pass, const float *bias, struct tensor logits) {
    const struct model_shape *shape = pass->shape;
    int32_t picks = shape->experts_per_token;
    struct routing routing = {.expert_ids = new_tensor(pass, DTYPE_I32, logits.rows, picks),
                              .weights = new_tensor(pass, DTYPE_F32, logits.rows, picks)};
    struct route_args *args =
        APPEND(pass, route, .bias = bias, .rows = logits.rows, .experts = logits.columns,
               .picks = picks, .scale = shape->routed_scale, .normalise = shape->normalise_routing);
    by_rows(pass, logits, &args->rows, NULL);
    declare(pass, &args->logits, READS, logits, DTYPE_F32, logits.columns);
    declare(pass, &args->expert_ids, WRITES, routing.expert_ids, DTYPE_I32, picks);
    declare(pass, &args->weights, WRITES, routing.weights, DTYPE_F32, picks);
    return routing;
}

static int32_t tile_rows_for(const struct pass *pass, int32_t picks) {
    if (pass->step->expert_form == EXPERTS_BY_SIZE)
        return expert_tile_rows(picks, pass->shape->experts);
    return pass->step->expert_form == EXPERTS_STREAMED ? NARROW_TILE_ROWS : WIDE_TILE_ROWS;
}

struct routing sort_picks(struct pass *pass, struct routing routing) {
    int32_t rows = routing.expert_ids.rows, row_picks = routing.expert_ids.columns;
    int32_t picks = rows * row_picks, experts = pass->shape->experts;
    routing.order = new_tensor(pass, DTYPE_I32, picks, 1);
    routing.places = new_tensor(pass, DTYPE_I32, rows, row_picks);
    routing.tiles = new_tensor(pass, DTYPE_BYTE, expert_tile_capacity(picks, experts),
                               sizeof(struct expert_tile));
    routing.tile_rows = tile_rows_for(pass, picks);
    /* The routing kernel can do the sort too, when one launch of it sees all the rows. */
    struct op *last = op_list_last(pass->list);
    bool fused = last && last->kind == OP_route && last->microbatches == 1;
    struct sort_args *args = fused ? &last->args.route.sort : APPEND(pass, sort, 0);
    *args = (struct sort_args){.picks = picks, .experts = experts, .tile_rows = routing.tile_rows};
    declare(pass, &args->expert_ids, fused ? WRITES : READS, routing.expert_ids, DTYPE_I32,
            row_picks);
    declare(pass, &args->order, WRITES, routing.order, DTYPE_I32, 1);
    declare(pass, &args->places, WRITES, routing.places, DTYPE_I32, row_picks);
    declare_strided(pass, &args->tiles, WRITES, routing.tiles, DTYPE_BYTE);
    declare_workspace(pass, &args->workspace, SORT_WORKSPACE_BYTES);
    return routing;
}

struct tensor combine(struct pass *pass, struct tensor outputs, struct routing routing,
                      struct tensor sums) {
    struct combine_args *args = APPEND(pass, combine, .rows = sums.rows, .width = sums.columns,
                                       .picks = routing.places.columns);
    enum dtype type = pass->activation_type;
    by_rows(pass, sums, &args->rows, NULL);
    declare(pass, &args->expert_outputs, READS | ALL_ROWS, outputs, type, args->width);
    declare(pass, &args->places, READS | EARLY, routing.places, DTYPE_I32, args->picks);
    declare(pass, &args->weights, READS | EARLY, routing.weights, DTYPE_F32, args->picks);
    declare(pass, &args->sums, UPDATES, sums, type, args->width);
    return sums;
}
