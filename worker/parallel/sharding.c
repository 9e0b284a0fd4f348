#include "worker/parallel/sharding.h"

static struct cut cut_for(const struct assignment *assignment, int32_t total, int32_t granule) {
    return (struct cut){total, granule,
                        slice_of(total, granule, assignment->ranks, assignment->rank)};
}

struct status share_make(struct share *share, const struct model_shape *shape,
                         const struct assignment *assignment) {
    TRY(shape_check_ranks(shape, assignment->ranks));
    if (assignment->tokens > shape->vocabulary)
        return status_error(STATUS_INVALID,
                            "the tokenizer has %d tokens, but config.json's vocab_size is %d",
                            assignment->tokens, shape->vocabulary);
    *share = (struct share){
        .shape = *shape,
        .assignment = *assignment,
        .kda_heads = cut_for(assignment, shape->kda_heads, 1).mine,
        .dsa_heads = cut_for(assignment, shape->dsa_heads, 1).mine,
        .kda_outputs = cut_for(assignment, shape->kda_heads * KDA_DIM, KDA_DIM),
        .dsa_outputs = cut_for(assignment, shape->dsa_heads * VALUE_DIM, VALUE_DIM),
        .hidden = cut_for(assignment, shape->hidden, COLUMN_GRANULE),
        .dense = cut_for(assignment, shape->dense_width, COLUMN_GRANULE),
        .expert = cut_for(assignment, shape->expert_width, COLUMN_GRANULE),
        .shared = cut_for(assignment, shape->shared_width, COLUMN_GRANULE),
        .vocabulary = cut_for(assignment, shape->vocabulary, COLUMN_GRANULE),
        .k = shape->index_topk / POOL_TOKENS,
    };
    for (int32_t layer = 0; layer < shape->layers; layer++) {
        share->kda_layers += shape->attention[layer] == ATTENTION_KDA;
        share->dsa_layers += shape->attention[layer] == ATTENTION_DSA;
        share->moe_layers += shape->mlp[layer] == MLP_MOE;
    }
    return status_ok();
}

struct status share_coarsen(struct share *share, int32_t granule) {
    const struct {
        const char *field;
        struct cut *cut;
    } widths[] = {{"hidden_size", &share->hidden},
                  {"intermediate_size", &share->dense},
                  {"moe_intermediate_size", &share->expert},
                  {"the shared experts' width", &share->shared},
                  {"vocab_size", &share->vocabulary}};
    for (size_t i = 0; granule > 0 && i < sizeof widths / sizeof *widths; i++) {
        int32_t total = widths[i].cut->total, ranks = share->assignment.ranks;
        if (total % granule != 0)
            continue;
        if (total / granule < ranks)
            return status_error(STATUS_UNSUPPORTED,
                                "%s is %d, too narrow for %d ranks, since this checkpoint divides "
                                "only at multiples of %d; lower --tp",
                                widths[i].field, total, ranks, granule);
        *widths[i].cut = cut_for(&share->assignment, total, granule);
    }
    return status_ok();
}
