#include "worker/parallel/sharding.h"

#include "kernels/rowwise/quantise.h"

static struct shard shard_for(const struct assignment *assignment, int32_t total, int32_t granule) {
    return (struct shard){total, granule,
                          slice_of(total, granule, assignment->ranks, assignment->rank)};
}

struct status sharding_make(struct sharding *sharding, const struct model_shape *shape,
                            const struct assignment *assignment) {
    TRY(shape_check_ranks(shape, assignment->ranks));
    if (assignment->tokens > shape->vocabulary)
        return status_error(STATUS_INVALID,
                            "the tokenizer has %d tokens, but config.json's vocab_size is %d",
                            assignment->tokens, shape->vocabulary);
    /* A rank quantises its own shard of an MLP's activations, so no shard may cut a run. */
    int32_t mlp_granule =
        assignment->precision.activations == ACTIVATIONS_8BIT ? RUN_VALUES : COLUMN_GRANULE;
    *sharding = (struct sharding){
        .shape = *shape,
        .assignment = *assignment,
        .kda_heads = shard_for(assignment, shape->kda_heads, 1).mine,
        .dsa_heads = shard_for(assignment, shape->dsa_heads, 1).mine,
        .kda_outputs = shard_for(assignment, shape->kda_heads * KDA_DIM, KDA_DIM),
        .o_proj = shard_for(assignment, shape->hidden, O_PROJ_GRANULE),
        .hidden = shard_for(assignment, shape->hidden, COLUMN_GRANULE),
        .dense = shard_for(assignment, shape->dense_width, mlp_granule),
        .expert = shard_for(assignment, shape->expert_width, mlp_granule),
        .shared = shard_for(assignment, shape->shared_width, mlp_granule),
        .vocabulary = shard_for(assignment, shape->vocabulary, COLUMN_GRANULE),
        .k = shape->index_topk / POOL_TOKENS,
    };
    return status_ok();
}

struct shard dsa_head_columns(const struct sharding *sharding, int32_t width) {
    return shard_for(&sharding->assignment, sharding->shape.dsa_heads * width, width);
}

struct status sharding_coarsen(struct sharding *sharding, int32_t granule) {
    const struct {
        const char *field;
        struct shard *shard;
    } widths[] = {{"hidden_size", &sharding->hidden},
                  {"hidden_size", &sharding->o_proj},
                  {"intermediate_size", &sharding->dense},
                  {"moe_intermediate_size", &sharding->expert},
                  {"the shared experts' width", &sharding->shared},
                  {"vocab_size", &sharding->vocabulary}};
    for (size_t i = 0; granule > 0 && i < sizeof widths / sizeof *widths; i++) {
        int32_t total = widths[i].shard->total, ranks = sharding->assignment.ranks;
        if (total % granule != 0)
            continue;
        if (total / granule < ranks)
            return status_error(STATUS_UNSUPPORTED,
                                "%s is %d, too narrow for %d ranks, since this checkpoint divides "
                                "only at multiples of %d; lower --tp",
                                widths[i].field, total, ranks, granule);
        *widths[i].shard = shard_for(&sharding->assignment, total, granule);
    }
    return status_ok();
}
