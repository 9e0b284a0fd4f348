/* The published name and shape of every weight, and the shard of it that a rank holds. */
#include "worker/weights/weights.h"

#include <stdio.h>

#include "base/log.h"

#define HEAD_NAME "lm_head.weight"

/* With `whole`, the rank holds all of the matrix, and its shard is a view. */
static struct weight load_divided(struct loader *loader, const char *name, struct shard shard,
                                  int32_t inputs, bool whole) {
    struct stored_rows rows =
        whole ? whole_matrix(name, shard.total, inputs) : matrix_shard(name, shard, inputs);
    return weight_of(loader, load_matrix(loader, rows), shard, whole);
}

static struct weight load_shard(struct loader *loader, const char *name, struct shard shard,
                                int32_t inputs) {
    return load_divided(loader, name, shard, inputs, false);
}

static void load_kda(struct loader *loader, const struct sharding *sharding,
                     struct kda_weights *kda) {
    int32_t hidden = sharding->shape.hidden, heads = sharding->shape.kda_heads;
    struct shard channels = sharding->kda_outputs;
    kda->q = load_shard(loader, "self_attn.q_proj.weight", channels, hidden);
    kda->k = load_shard(loader, "self_attn.k_proj.weight", channels, hidden);
    kda->v = load_shard(loader, "self_attn.v_proj.weight", channels, hidden);
    kda->forget_a = load_whole(loader, "self_attn.f_a_proj.weight", KDA_DIM, hidden);
    kda->gate_a = load_whole(loader, "self_attn.g_a_proj.weight", KDA_DIM, hidden);
    kda->beta = load_whole(loader, "self_attn.b_proj.weight", heads, hidden);
    kda->forget_b = load_shard(loader, "self_attn.f_b_proj.weight", channels, KDA_DIM);
    kda->gate_b = load_shard(loader, "self_attn.g_b_proj.weight", channels, KDA_DIM);
    struct stored_rows taps[] = {matrix_shard("self_attn.q_conv1d.weight", channels, CONV_TAPS),
                                 matrix_shard("self_attn.k_conv1d.weight", channels, CONV_TAPS),
                                 matrix_shard("self_attn.v_conv1d.weight", channels, CONV_TAPS)};
    kda->delta.conv = load_floats(loader, taps, sizeof taps / sizeof *taps);
    kda->delta.a_log = load_range(
        loader, (struct stored_rows){"self_attn.A_log", heads, 1, .slice = sharding->kda_heads});
    kda->delta.dt_bias = load_range(loader, matrix_shard("self_attn.dt_bias", channels, 1));
    kda->delta.norm = load_vector(loader, "self_attn.o_norm.weight", KDA_DIM);
    kda->output = load_divided(loader, "self_attn.o_proj.weight", sharding->o_proj, channels.total,
                               sharding->whole_attention);
}

#define INDEXER "self_attn.indexer."

static void load_indexer(struct loader *loader, const struct model_shape *shape,
                         struct dsa_weights *dsa) {
    struct indexer_weights *indexer = &dsa->indexer;
    indexer->query =
        load_whole(loader, INDEXER "wq_b.weight", INDEX_HEADS * INDEX_DIM, shape->q_rank);
    indexer->key = load_whole(loader, INDEXER "wk.weight", INDEX_DIM, shape->hidden);
    indexer->gate =
        load_whole(loader, INDEXER "index_kpool_compress_gate", INDEX_DIM, shape->hidden);
    indexer->head_weights =
        load_whole(loader, INDEXER "weights_proj.weight", INDEX_HEADS, shape->hidden);
    dsa->norms.key_norm = load_vector(loader, INDEXER "k_norm.weight", INDEX_DIM);
    dsa->norms.key_bias = load_vector(loader, INDEXER "k_norm.bias", INDEX_DIM);
    dsa->norms.position_bias = load_range(
        loader, whole_matrix(INDEXER "index_kpool_compress_ape", POOL_TOKENS, INDEX_DIM));
}

static void load_dsa(struct loader *loader, const struct sharding *sharding, bool whole,
                     struct dsa_weights *dsa) {
    const struct model_shape *shape = &sharding->shape;
    dsa->query_a = load_whole(loader, "self_attn.q_a_proj.weight", shape->q_rank, shape->hidden);
    dsa->latent =
        load_whole(loader, "self_attn.kv_a_proj_with_mqa.weight", LATENT_DIM, shape->hidden);
    dsa->norms.query_norm = load_vector(loader, "self_attn.q_a_layernorm.weight", shape->q_rank);
    dsa->norms.latent_norm = load_vector(loader, "self_attn.kv_a_layernorm.weight", LATENT_DIM);
    load_indexer(loader, shape, dsa);
    dsa->query_b = load_divided(loader, "self_attn.q_b_proj.weight",
                                dsa_head_columns(sharding, QK_DIM), shape->q_rank, whole);
    struct matrix keys, values;
    load_latent_heads(loader, "self_attn.kv_b_proj.weight", shape->dsa_heads,
                      whole ? (struct slice){0, shape->dsa_heads} : sharding->dsa_heads, &keys,
                      &values);
    dsa->keys = weight_of(loader, keys, dsa_head_columns(sharding, LATENT_DIM), whole);
    dsa->values = weight_of(loader, values, dsa_head_columns(sharding, VALUE_DIM), whole);
    dsa->output = load_divided(loader, "self_attn.o_proj.weight", sharding->o_proj,
                               shape->dsa_heads * VALUE_DIM, whole);
}

static struct mlp_weights load_one_mlp(struct loader *loader, const char *name, struct shard width,
                                       struct shard hidden) {
    return load_mlp(loader, (struct stored_mlp){.name = name, .width = width, .hidden = hidden});
}

static void load_moe(struct loader *loader, const struct sharding *sharding, bool may_be_rounded,
                     struct moe_weights *moe) {
    int32_t experts = sharding->shape.experts;
    moe->router = load_whole(loader, "mlp.gate.weight", experts, sharding->shape.hidden);
    moe->router_bias = load_vector(loader, "mlp.gate.e_score_correction_bias", experts);
    moe->shared = load_one_mlp(loader, "mlp.shared_experts", sharding->shared, sharding->hidden);
    moe->experts = load_mlp(loader, (struct stored_mlp){"mlp.experts", experts, sharding->expert,
                                                        sharding->hidden, may_be_rounded});
}

static void load_mhc(struct loader *loader, int32_t hidden, const char *site,
                     struct mhc_weights *mhc) {
    char name[32];
    snprintf(name, sizeof name, "hc_%s_fn", site);
    mhc->fn = load_plain_matrix(loader, whole_matrix(name, MHC_LOGITS, MHC_STREAMS * hidden));
    snprintf(name, sizeof name, "hc_%s_base", site);
    mhc->base = load_vector(loader, name, MHC_LOGITS);
    snprintf(name, sizeof name, "hc_%s_scale", site);
    mhc->scale = load_vector(loader, name, 3);
}

static void load_layer(struct loader *loader, const struct sharding *sharding, int32_t index,
                       struct layer_weights *layer) {
    const struct model_shape *shape = &sharding->shape;
    snprintf(loader->prefix, sizeof loader->prefix, LAYER_PREFIX, index);
    load_mhc(loader, shape->hidden, "attn", &layer->attention_mhc);
    layer->attention_norm = load_vector(loader, "input_layernorm.weight", shape->hidden);
    switch ((enum attention_kind)shape->attention[index]) {
    case ATTENTION_KDA:
        load_kda(loader, sharding, &layer->kda);
        break;
    case ATTENTION_DSA:
        load_dsa(loader, sharding, sharding->whole_attention, &layer->dsa);
        break;
    }
    load_mhc(loader, shape->hidden, "ffn", &layer->mlp_mhc);
    layer->mlp_norm = load_vector(loader, "post_attention_layernorm.weight", shape->hidden);
    if (shape->mlp[index] == MLP_DENSE)
        layer->dense = load_one_mlp(loader, "mlp", sharding->dense, sharding->hidden);
    else
        load_moe(loader, sharding, false, &layer->moe);
    loader->prefix[0] = '\0';
}

static bool has_quantised_experts(const struct weights *weights, const struct model_shape *shape) {
    for (int32_t index = 0; index < shape->layers; index++)
        if (shape->mlp[index] == MLP_MOE &&
            format_is_quantised(weights->layers[index].moe.experts.down.matrix.format))
            return true;
    return false;
}

/* The MTP layer's experts need be no finer than the trunk's, since drafts cannot change a reply. */
static void load_mtp(struct loader *loader, const struct sharding *sharding,
                     struct weights *weights) {
    struct mtp_weights *mtp = &weights->mtp;
    int32_t hidden = sharding->shape.hidden;
    snprintf(loader->prefix, sizeof loader->prefix, LAYER_PREFIX, sharding->shape.layers);
    mtp->embedding_norm = load_vector(loader, "enorm.weight", hidden);
    mtp->hidden_norm = load_vector(loader, "hnorm.weight", hidden);
    mtp->joint = load_divided(loader, "eh_proj.weight", sharding->o_proj, 2 * hidden,
                              sharding->whole_attention);
    mtp->attention_norm = load_vector(loader, "input_layernorm.weight", hidden);
    load_dsa(loader, sharding, false, &mtp->dsa);
    mtp->mlp_norm = load_vector(loader, "post_attention_layernorm.weight", hidden);
    load_moe(loader, sharding, has_quantised_experts(weights, &sharding->shape), &mtp->moe);
    mtp->final_norm = load_vector(loader, "shared_head.norm.weight", hidden);
    loader->prefix[0] = '\0';
}

/* Each draft reads the whole head, which in bf16 is more than all the rest of the MTP layer. */
static struct weight load_draft_head(struct loader *loader, const struct weight *head,
                                     const struct sharding *sharding) {
    struct stored_rows rows = matrix_shard(HEAD_NAME, sharding->vocabulary, sharding->shape.hidden);
    rows.may_be_rounded = true;
    if (stored_format(loader, rows) == head->matrix.format)
        return *head;
    return weight_of(loader, load_matrix(loader, rows), sharding->vocabulary, false);
}

/* Either norm will do, so that damage to the other is reported when the layer is loaded. */
bool has_mtp_layer(struct weight_source *source, const struct model_shape *shape) {
    for (const char *letter = "eh"; *letter; letter++) {
        char name[96];
        snprintf(name, sizeof name, LAYER_PREFIX "%cnorm.weight", shape->layers, *letter);
        struct stored_matrix norm = {.name = name, .rows = 1, .inputs = shape->hidden};
        if (!failed(source->find(source, &norm)))
            return true;
    }
    return false;
}

/* Prompts are faster where all of a layer's EXL3 experts rotate their input alike. */
static void compare_rotations(struct weights *weights, struct device *device,
                              const struct sharding *sharding) {
    const struct model_shape *shape = &sharding->shape;
    int32_t exl3_layers = 0, sharing_layers = 0;
    for (int32_t index = 0; index < shape->layers + sharding->has_mtp; index++) {
        bool is_mtp = index == shape->layers;
        if (!is_mtp && shape->mlp[index] != MLP_MOE)
            continue;
        struct moe_weights *moe = is_mtp ? &weights->mtp.moe : &weights->layers[index].moe;
        struct matrix *gate_up = &moe->experts.gate_up.matrix;
        matrix_compare_rotations(device, gate_up);
        exl3_layers += gate_up->format == FORMAT_EXL3;
        sharing_layers += gate_up->shares_rotation;
    }
    if (exl3_layers > 0 && sharding->assignment.rank == 0)
        log_line("EXL3 experts share their input rotation in %d of %d layers", sharing_layers,
                 exl3_layers);
}

struct status weights_load(struct weights *weights, struct loader *loader,
                           const struct sharding *sharding) {
    const struct model_shape *shape = &sharding->shape;
    loader->quantises_inputs = sharding->assignment.precision.activations == ACTIVATIONS_8BIT;
    loader_start(loader);
    weights->embedding =
        load_columns(loader, "model.language_model.embed_tokens.weight", shape->vocabulary,
                     image_embedding_rows(sharding), sharding->hidden);
    for (int32_t index = 0; index < shape->layers; index++)
        load_layer(loader, sharding, index, &weights->layers[index]);
    weights->final_norm = load_vector(loader, "model.language_model.norm.weight", shape->hidden);
    weights->head = load_shard(loader, HEAD_NAME, sharding->vocabulary, shape->hidden);
    if (sharding->has_mtp) {
        load_mtp(loader, sharding, weights);
        weights->mtp.head = load_draft_head(loader, &weights->head, sharding);
    }
    loader->quantises_inputs = false; /* The tower keeps 16-bit inputs. */
    if (sharding->has_vision)
        load_vision(loader, sharding, &weights->vision);
    TRY(loader_finish(loader));
    if (loader->arena.base)
        compare_rotations(weights, loader->device, sharding);
    return status_ok();
}
