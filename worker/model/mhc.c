#include "worker/model/blocks.h"
#include "worker/parallel/collectives.h"

static void connect(struct pass *pass, const struct mhc_weights *weights, const float *norm,
                    bool first) {
    const struct model_shape *shape = &pass->sharding->shape;
    const struct scratch *scratch = pass->scratch;
    struct gathered output = {{part_of(pass, scratch->block_output, shape->hidden)},
                              {0, shape->hidden * dtype_bytes(pass->device->activation_type)},
                              .ranks = 1};
    take_block_output(pass, &output);
    RUN(pass, mhc, .block_output = output, .first = first,
        .streams = part_of(pass, scratch->streams, (size_t)MHC_STREAMS * shape->hidden),
        .merges = scratch->merges + pass->first_row, .weights = weights, .norm_weight = norm,
        .block_input = part_input(pass), .rows = pass->rows, .hidden = shape->hidden,
        .sinkhorn_rounds = shape->sinkhorn_rounds, .norm_eps = shape->norm_eps,
        .hc_eps = shape->hc_eps);
}

void enter_block(struct pass *pass, const struct entrance *entrance) {
    if (entrance)
        connect(pass, &entrance->mhc, entrance->norm,
                entrance == &pass->weights->layers[0].to_attention);
}

void leave_trunk(struct pass *pass) {
    connect(pass, NULL, pass->weights->final_norm, false);
}
