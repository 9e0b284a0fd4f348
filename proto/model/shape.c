#include "proto/model/shape.h"

#include <stdio.h>
#include <string.h>

#include <xxhash.h>

#include "base/json_file.h"
#include "proto/model/config_fields.h"
#include "proto/model/pack_check.h"
#include "proto/model/vision_config.h"

enum {
    TOPK_GRANULE = 64,
    VOCABULARY_GRANULE = 64,
    MAX_SINKHORN_ROUNDS = 1000,
};

/* Below this, a chunk's running gate sum leaves the range of the delta rule's exponentials. */
static const double LOWEST_GATE_BOUND = -5;

static const struct setting TOP_SETTINGS[] = {
    {"model_type", "\"glm5_next\"", true},
    {"tie_word_embeddings", "false", false},
    {0},
};

static const struct setting TEXT_SETTINGS[] = {
    {"tie_word_embeddings", "false", false},
    {"attention_bias", "false", false},
    {"hidden_act", "\"silu\"", false},
    {"mhc", "true", false},
    {"mla_use_nope", "true", false},
    {"qk_rope_head_dim", "0", false},
    {"index_kpool_always_select_tail", "true", false},
    {"index_kpool_compress", "true", false},
    {"index_topk_freq", "1", false},
    {"index_topk_pattern", "null", false},
    {"scoring_func", "\"sigmoid\"", false},
    {"topk_method", "\"noaux_tc\"", false},
    {"moe_router_dtype", "\"float32\"", false},
    {"n_group", "1", false},
    {"topk_group", "1", false},
    {0},
};

static struct status check_layer_list(const json_t *text, const char *name, int32_t layers) {
    const json_t *list = json_object_get(text, name);
    if (json_array_size(list) == (size_t)layers)
        return status_ok();
    char wanted[80];
    snprintf(wanted, sizeof wanted, "a list of num_hidden_layers (%d) entries", layers);
    return refuse_field(name, list, wanted);
}

static struct status refuse_entry(const char *list, int32_t layer, const json_t *value,
                                  const char *wanted) {
    char name[64];
    snprintf(name, sizeof name, "%s[%d]", list, layer);
    return refuse_field(name, value, wanted);
}

static struct status read_layer(const json_t *text, int32_t layer, struct model_shape *shape) {
    const json_t *attention = json_array_get(json_object_get(text, "layer_types"), layer);
    const json_t *mlp = json_array_get(json_object_get(text, "mlp_layer_types"), layer);
    const json_t *indexer = json_array_get(json_object_get(text, "indexer_types"), layer);
    /* transformers reads all three names as the sparse kind, and its later releases save the
     * second. */
    bool dsa = is_word(attention, "deepseek_sparse_attention") ||
               is_word(attention, "indexed_attention") || is_word(attention, "full_attention");
    if (!dsa && !is_word(attention, "linear_attention"))
        return refuse_entry("layer_types", layer, attention,
                            "\"linear_attention\" or \"deepseek_sparse_attention\"");
    if (!is_word(mlp, "dense") && !is_word(mlp, "sparse"))
        return refuse_entry("mlp_layer_types", layer, mlp, "\"dense\" or \"sparse\"");
    if (indexer != NULL && !is_word(indexer, "full"))
        return refuse_entry("indexer_types", layer, indexer, "\"full\"");
    shape->attention[layer] = dsa ? ATTENTION_DSA : ATTENTION_KDA;
    shape->mlp[layer] = is_word(mlp, "dense") ? MLP_DENSE : MLP_MOE;
    return status_ok();
}

static struct status read_layers(const json_t *text, struct model_shape *shape) {
    TRY(read_size(text, "num_hidden_layers", 1, MAX_LAYERS, &shape->layers));
    TRY(check_layer_list(text, "layer_types", shape->layers));
    TRY(check_layer_list(text, "mlp_layer_types", shape->layers));
    const json_t *indexers = json_object_get(text, "indexer_types");
    if (indexers != NULL && !json_is_null(indexers))
        TRY(check_layer_list(text, "indexer_types", shape->layers));
    for (int32_t layer = 0; layer < shape->layers; layer++)
        TRY(read_layer(text, layer, shape));
    return status_ok();
}

static struct status read_trunk(const json_t *text, struct model_shape *shape) {
    TRY(read_size(text, "hidden_size", WIDTH_GRANULE, MAX_HIDDEN, &shape->hidden));
    TRY(read_size(text, "vocab_size", VOCABULARY_GRANULE, MAX_VOCABULARY, &shape->vocabulary));
    TRY(read_size(text, "max_position_embeddings", 1, MAX_CONTEXT, &shape->max_positions));
    TRY(read_positive(text, "rms_norm_eps", &shape->norm_eps));
    TRY(check_size(text, "hc_mult", MHC_STREAMS));
    TRY(read_size(text, "hc_sinkhorn_iters", 1, MAX_SINKHORN_ROUNDS, &shape->sinkhorn_rounds));
    return read_positive(text, "hc_eps", &shape->hc_eps);
}

struct kda_names {
    const char *heads, *head_size, *taps, *bound;
};

static struct status read_kda_fields(const json_t *object, struct kda_names names,
                                     struct model_shape *shape) {
    TRY(read_size(object, names.heads, 1, MAX_HEADS, &shape->kda_heads));
    TRY(check_size(object, names.head_size, KDA_DIM));
    TRY(check_size(object, names.taps, CONV_TAPS));
    const json_t *value = json_object_get(object, names.bound);
    double bound = json_number_value(value);
    if (bound < LOWEST_GATE_BOUND || bound >= 0)
        return refuse_field(names.bound, value, "a negative number, not below -5");
    shape->gate_lower_bound = (float)bound;
    return status_ok();
}

/* As in transformers, the nested block wins over the flat spelling. */
static struct status read_kda(const json_t *text, struct model_shape *shape) {
    static const struct kda_names nested = {"num_heads", "head_dim", "short_conv_kernel_size",
                                            "gate_lower_bound"};
    static const struct kda_names flat = {"linear_num_heads", "linear_head_dim",
                                          "linear_conv_kernel_dim", "linear_lower_bound"};
    const json_t *block = json_object_get(text, "linear_attn_config");
    if (json_is_object(block))
        return status_within(read_kda_fields(block, nested, shape), "linear_attn_config");
    if (json_object_get(text, flat.heads) != NULL)
        return read_kda_fields(text, flat, shape);
    return refuse_field("linear_attn_config", block, "an object");
}

static struct status read_dsa(const json_t *text, struct model_shape *shape) {
    TRY(read_size(text, "num_attention_heads", 1, MAX_HEADS, &shape->dsa_heads));
    if (json_is_number(json_object_get(text, "num_key_value_heads")))
        TRY(check_size(text, "num_key_value_heads", shape->dsa_heads));
    TRY(read_size(text, "q_lora_rank", WIDTH_GRANULE, MAX_WIDTH, &shape->q_rank));
    TRY(check_size(text, "kv_lora_rank", LATENT_DIM));
    TRY(check_size(text, "qk_nope_head_dim", QK_DIM));
    TRY(check_size(text, "v_head_dim", VALUE_DIM));
    TRY(check_size(text, "index_n_heads", INDEX_HEADS));
    TRY(check_size(text, "index_head_dim", INDEX_DIM));
    TRY(check_size(text, "index_kpool", POOL_TOKENS));
    return read_size(text, "index_topk", TOPK_GRANULE, MAX_INDEX_TOPK, &shape->index_topk);
}

static struct status read_mlps(const json_t *text, struct model_shape *shape) {
    TRY(read_size(text, "intermediate_size", WIDTH_GRANULE, MAX_WIDTH, &shape->dense_width));
    TRY(read_size(text, "moe_intermediate_size", WIDTH_GRANULE, MAX_WIDTH, &shape->expert_width));
    int32_t shared = 0;
    TRY(read_size(text, "n_shared_experts", 1, MAX_WIDTH / shape->expert_width, &shared));
    shape->shared_width = shared * shape->expert_width;

    TRY(read_size(text, "n_routed_experts", 1, MAX_EXPERTS, &shape->experts));
    int32_t most = shape->experts < MAX_EXPERTS_PER_TOKEN ? shape->experts : MAX_EXPERTS_PER_TOKEN;
    TRY(read_size(text, "num_experts_per_tok", 1, most, &shape->experts_per_token));
    TRY(read_positive(text, "swiglu_limit", &shape->swiglu_limit));
    TRY(read_positive(text, "routed_scaling_factor", &shape->routed_scale));

    const json_t *normalise = json_object_get(text, "norm_topk_prob");
    if (!json_is_boolean(normalise))
        return refuse_field("norm_topk_prob", normalise, "true or false");
    shape->normalise_routing = json_is_true(normalise);
    return status_ok();
}

static struct status read_config(const json_t *config, struct model_shape *shape) {
    TRY(check_settings(config, TOP_SETTINGS));
    TRY(pack_check_config(config));
    const json_t *text = json_object_get(config, "text_config");
    if (!json_is_object(text))
        return refuse_field("text_config", text, "an object");
    TRY(check_settings(text, TEXT_SETTINGS));
    TRY(pack_check_config(text));
    TRY(read_trunk(text, shape));
    TRY(read_layers(text, shape));
    TRY(read_kda(text, shape));
    TRY(read_dsa(text, shape));
    return read_mlps(text, shape);
}

static struct status read_folder(const char *model_dir, bool needs_vision,
                                 struct model_shape *shape) {
    memset(shape, 0, sizeof *shape);
    TRY(pack_check_folder(model_dir));
    json_t *config;
    TRY(json_file_read(model_dir, "config.json", &config));
    struct status status = read_config(config, shape);
    if (!failed(status)) {
        struct status tower = read_vision_config(config, shape);
        status = needs_vision ? tower : status;
    }
    json_decref(config);
    return status_within(status, "%s/config.json", model_dir);
}

struct status shape_read(const char *model_dir, struct model_shape *shape) {
    return read_folder(model_dir, false, shape);
}

struct status vision_read(const char *model_dir, struct vision_shape *vision) {
    struct model_shape shape;
    struct status status = read_folder(model_dir, true, &shape);
    *vision = shape.vision;
    return status;
}

struct status shape_check_granules(const struct model_shape *shape) {
    const struct {
        const char *name;
        int32_t size, granule;
    } sizes[] = {{"hidden", shape->hidden, WIDTH_GRANULE},
                 {"vocabulary", shape->vocabulary, VOCABULARY_GRANULE},
                 {"q_rank", shape->q_rank, WIDTH_GRANULE},
                 {"index_topk", shape->index_topk, TOPK_GRANULE},
                 {"dense_width", shape->dense_width, WIDTH_GRANULE},
                 {"expert_width", shape->expert_width, WIDTH_GRANULE},
                 {"shared_width", shape->shared_width, WIDTH_GRANULE}};
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++)
        if (sizes[i].size % sizes[i].granule != 0)
            return status_error(STATUS_INVALID, "%s is %d, which is no multiple of %d",
                                sizes[i].name, sizes[i].size, sizes[i].granule);
    return status_ok();
}

struct status shape_check_ranks(const struct model_shape *shape, int32_t ranks) {
    if (ranks < 1 || ranks > MAX_RANKS)
        return status_error(STATUS_UNSUPPORTED, "%d ranks: a group has 1 to %d", ranks, MAX_RANKS);
    for (int32_t layer = 0; layer < shape->layers; layer++) {
        bool kda = shape->attention[layer] == ATTENTION_KDA;
        int32_t heads = kda ? shape->kda_heads : shape->dsa_heads;
        if (heads < ranks)
            return status_error(
                STATUS_UNSUPPORTED, "%s is %d, too few heads for %d ranks; lower --tp",
                kda ? "linear_attn_config.num_heads" : "num_attention_heads", heads, ranks);
    }
    return status_ok();
}

/* Hashes a spelling of the shape, which no padding or byte order can affect. */
uint64_t shape_fingerprint(const struct model_shape *shape) {
    char text[512];
    snprintf(text, sizeof text, "%d %d %d %d %d %d %d %d %d %d %d %d %d %d %a %a %a %a %a %d",
             shape->hidden, shape->vocabulary, shape->layers, shape->max_positions,
             shape->kda_heads, shape->dsa_heads, shape->q_rank, shape->index_topk,
             shape->dense_width, shape->expert_width, shape->shared_width, shape->experts,
             shape->experts_per_token, shape->sinkhorn_rounds, shape->norm_eps, shape->hc_eps,
             shape->gate_lower_bound, shape->swiglu_limit, shape->routed_scale,
             shape->normalise_routing);
    uint64_t hash = XXH64(text, strlen(text), 0);
    hash = XXH64(shape->attention, (size_t)shape->layers, hash);
    hash = XXH64(shape->mlp, (size_t)shape->layers, hash);
    const struct vision_shape *vision = &shape->vision;
    snprintf(text, sizeof text, "%d %d %d %d %d %d %a %a %d %d %d", vision->depth, vision->heads,
             vision->width, vision->mlp_width, vision->merger_width, vision->output_width,
             vision->norm_eps, vision->swiglu_limit, vision->image_token, vision->image_start_token,
             vision->image_end_token);
    return vision->depth > 0 ? XXH64(text, strlen(text), hash) : hash;
}
