#include "proto/model/shape.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/json_file.h"
#include "base/testing.h"

/* This is the real model's config with its first four layers, and head counts that differ. */
static const char TEXT_CONFIG[] =
    "'hidden_size':4096,'vocab_size':154880,'num_hidden_layers':4,'bos_token_id':null,"
    "'max_position_embeddings':1048576,'rms_norm_eps':1e-05,'hc_eps':1e-06,'hc_mult':4,"
    "'hc_sinkhorn_iters':20,'indexer_types':['full','full','full','full'],"
    "'layer_types':['linear_attention','linear_attention','linear_attention',"
    "'deepseek_sparse_attention'],'mlp_layer_types':['dense','dense','dense','sparse'],"
    "'linear_attn_config':{'num_heads':3,'head_dim':128,'short_conv_kernel_size':4,"
    "'gate_lower_bound':-5.0},'num_attention_heads':64,'num_key_value_heads':64,"
    "'q_lora_rank':1536,'kv_lora_rank':512,'qk_nope_head_dim':256,'qk_rope_head_dim':0,"
    "'v_head_dim':256,'index_n_heads':32,'index_head_dim':128,'index_kpool':4,'index_topk':2048,"
    "'indexer_rope_interleave':true,'intermediate_size':12288,'moe_intermediate_size':2048,"
    "'n_shared_experts':1,'n_routed_experts':288,'num_experts_per_tok':8,'swiglu_limit':10.0,"
    "'routed_scaling_factor':2.5,'norm_topk_prob':true,'hidden_act':'silu'";

#define KDA(bound)                                                                                 \
    "'linear_attn_config':{'num_heads':3,'head_dim':128,'short_conv_kernel_size':4,"               \
    "'gate_lower_bound':" bound "}"

static struct model_shape shape;

static const char *folder(void) {
    const char *path = getenv("TEST_TMPDIR");
    return path != NULL ? path : ".";
}

/* Writes config.json with ' for ". */
static struct status read_text(const char *text) {
    char path[4096];
    snprintf(path, sizeof path, "%s/config.json", folder());
    FILE *file = fopen(path, "w");
    INVARIANT(file != NULL);
    for (; *text != '\0'; text++)
        fputc(*text == '\'' ? '"' : *text, file);
    fclose(file);
    return shape_read(folder(), &shape);
}

/* A repeated key replaces the earlier one. */
static struct status read_with(const char *top_field, const char *text_field) {
    char text[4096];
    snprintf(text, sizeof text, "\xEF\xBB\xBF{'model_type':'glm5_next','text_config':{%s%s%s}%s%s}",
             TEXT_CONFIG, *text_field ? "," : "", text_field, *top_field ? "," : "", top_field);
    return read_text(text);
}

TEST(reads_every_field) {
    assert_ok(read_with("", "'n_shared_experts':2"));
    assert_true(shape.hidden == 4096 && shape.vocabulary == 154880 && shape.layers == 4);
    assert_true(shape.max_positions == 1 << 20 && shape.sinkhorn_rounds == 20);
    assert_true(shape.kda_heads == 3 && shape.dsa_heads == 64);
    assert_true(shape.q_rank == 1536 && shape.index_topk == 2048);
    assert_true(shape.dense_width == 12288 && shape.expert_width == 2048);
    assert_true(shape.shared_width == 4096 && shape.experts == 288 && shape.experts_per_token == 8);
    assert_true(shape.norm_eps == 1e-5f && shape.hc_eps == 1e-6f && shape.gate_lower_bound == -5);
    assert_true(shape.swiglu_limit == 10 && shape.routed_scale == 2.5 && shape.normalise_routing);
    assert_true(shape.attention[2] == ATTENTION_KDA && shape.attention[3] == ATTENTION_DSA);
    assert_true(shape.mlp[2] == MLP_DENSE && shape.mlp[3] == MLP_MOE);
}

TEST(refuses_a_field_by_name) {
    static const char *const fields[] = {
        "'hidden_size':4000",
        "'hidden_size':16384",
        "'hidden_size':4294971392",
        "'vocab_size':1000",
        "'vocab_size':'154880'",
        "'num_hidden_layers':0",
        "'layer_types':['linear_attention']",
        "'mlp_layer_types':['dense','dense','dense','mixed']",
        "'indexer_types':['full','full','full','shared']",
        "'hc_mult':2",
        "'rms_norm_eps':0",
        "'num_key_value_heads':8",
        "'q_lora_rank':null",
        "'kv_lora_rank':256",
        "'qk_rope_head_dim':64",
        "'index_kpool':16",
        "'index_topk':100",
        "'index_kpool_always_select_tail':false",
        "'attention_bias':true",
        "'tie_word_embeddings':true",
        "'hidden_act':'gelu'",
        "'scoring_func':'softmax'",
        "'n_group':8",
        "'n_shared_experts':0",
        "'num_experts_per_tok':17",
        "'swiglu_limit':null",
        "'quantization_config':{'quant_method':'awq'}",
    };
    for (size_t i = 0; i < COUNT_OF(fields); i++) {
        char name[80];
        snprintf(name, sizeof name, "config.json: %.*s", (int)strcspn(fields[i] + 1, "'"),
                 fields[i] + 1);
        assert_fails_with(read_with("", fields[i]), name);
    }
    assert_fails_with(read_with("", KDA("-5.5")), "gate_lower_bound is -5.5");
    assert_fails_with(read_with("", KDA("null")), "gate_lower_bound is null");
    assert_fails_with(read_with("", "'n_routed_experts':4"), "num_experts_per_tok");
    assert_fails_with(read_with("'model_type':'llama'", ""), "model_type");
}

TEST(knows_the_quantisation_methods) {
    assert_ok(read_with("'quantization_config':{'quant_method':'fp8',"
                        "'weight_block_size':[128,128]}",
                        ""));
    assert_ok(
        read_with("'quantization_config':{'quant_method':'modelopt','quant_algo':'NVFP4'}", ""));
    assert_fails_with(
        read_with("'quantization_config':{'quant_method':'fp8','weight_block_size':[64,64]}", ""),
        "weight_block_size");
    assert_fails_with(read_with("'quantization_config':{'quant_method':'modelopt'}", ""),
                      "quant_algo is missing");
}

#define MIXED(recipe)                                                                              \
    "'quantization_config':{'quant_method':'modelopt','quant_algo':'MIXED_PRECISION',"             \
    "'quantized_layers':{'head':{'quant_algo':'MXFP8'},'experts':{" recipe "}}}"
#define COMPRESSED(fields) "'quantization_config':{'quant_method':'compressed-tensors'," fields "}"

TEST(names_the_packs_that_it_does_not_read) {
    assert_ok(read_with(MIXED("'quant_algo':'NVFP4','weight_scale_encoding':'csf_32x2_v1'"), ""));
    assert_ok(read_with(COMPRESSED("'format':'mixed-precision','transform_config':{}"), ""));
    static const char *const CASES[][2] = {
        {MIXED("'quant_algo':'NVFP4','weight_scale_encoding':'csf'"), "encoding is \"csf\""},
        {MIXED("'quant_algo':'NVFP4','weight_scale_encoding':'csf0_v1'"), "\"csf0_v1\""},
        {MIXED("'quant_algo':'NVFP4_NZ5'"), "experts: quant_algo is \"NVFP4_NZ5\""},
        {MIXED("'quant_algo':'NVFP4','code_map':'e2m1_nz5'"), "\"e2m1_nz5\""},
        {MIXED("'quant_algo':'NVFP4_AWQ'"), "\"NVFP4_AWQ\""},
        {COMPRESSED("'format':'pack-quantized'"), "\"pack-quantized\""},
        {COMPRESSED("'config_groups':{'g':{'weights':{'type':'int'}}}"), "type is \"int\""},
        {COMPRESSED("'transform_config':{'config_groups':{'u':{}}}"), "transform_config"},
        {"'quantization_config':{'quant_method':'exl3','codebook':'sqg'}", "\"sqg\""},
        {"'quantization':{'group_size':64,'bits':4}", "MLX"},
        {"'quantization_config':{'group_size':64,'bits':4}", "MLX"},
    };
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        assert_fails_with(read_with(CASES[i][0], ""), CASES[i][1]);
        assert_fails_with(read_with("", CASES[i][0]), CASES[i][1]);
    }
}

TEST(names_a_bad_file) {
    assert_fails_with(read_text("{\n\n'model_type':"), "config.json: malformed JSON at line 3");
    assert_fails_with(read_text("[]"), "not a JSON object");
    assert_true(file_exists(folder(), "config.json") && !file_exists(folder(), "absent.json"));
    json_t *object;
    assert_fails_with(json_file_read(folder(), "absent.json", &object), "absent.json");
    assert_fails_with(json_file_read(folder(), ".", &object), "not a regular file");
}

TEST(every_rank_needs_a_head) {
    assert_ok(read_with("", ""));
    assert_ok(shape_check_ranks(&shape, 3));
    assert_fails_with(shape_check_ranks(&shape, 4), "num_heads is 3");
    memset(shape.attention, ATTENTION_DSA, sizeof shape.attention);
    assert_ok(shape_check_ranks(&shape, 4));
}

TEST(the_fingerprint_covers_every_field) {
    assert_ok(read_with("", ""));
    uint64_t original = shape_fingerprint(&shape);
    size_t flag = offsetof(struct model_shape, normalise_routing);
    for (size_t offset = 0; offset <= flag; offset += sizeof(int32_t)) {
        struct model_shape changed = shape;
        ((uint8_t *)&changed)[offset] ^= 1;
        assert_int_not_equal(shape_fingerprint(&changed), original);
    }
    assert_ok(read_with("", "'mlp_layer_types':['dense','dense','sparse','sparse']"));
    assert_int_not_equal(shape_fingerprint(&shape), original);
    assert_ok(read_with("'transformers_version':'6'", "'swiglu_limit':10"));
    assert_int_equal(shape_fingerprint(&shape), original);
}

#define TOWER(field)                                                                               \
    "'image_token_id':154854,'image_start_token_id':154830,'image_end_token_id':154831,"           \
    "'vision_config':{'depth':24,'hidden_size':1024,'num_heads':16,'intermediate_size':4096,"      \
    "'out_hidden_size':4096,'projection_intermediate_size':10240,'rms_norm_eps':1e-05,"            \
    "'swiglu_limit':10.0," field "}"

TEST(reads_the_vision_tower) {
    assert_ok(read_with(TOWER("'rope_parameters':{'rope_theta':1e4,'rope_type':'axial'}"), ""));
    struct vision_shape real = {24, 16, 1024, 4096, 10240, 4096, 1e-5F, 10, 154854, 154830, 154831};
    assert_memory_equal(&shape.vision, &real, sizeof real);
    double flops = 0;
    for (int32_t piece = 0; piece < vision_pieces(&real); piece++)
        flops += vision_piece_flops(&real, 2691, piece);
    assert_in_range((int64_t)(flops / 1e10), 2090, 2100);
    for (size_t offset = 0; offset < sizeof real; offset += sizeof(int32_t)) {
        struct model_shape changed = shape;
        ((uint8_t *)&changed.vision)[offset] ^= 1;
        assert_int_not_equal(shape_fingerprint(&changed), shape_fingerprint(&shape));
    }
}

TEST(text_is_served_without_a_usable_tower) {
    static const char *const CASES[][2] = {
        {"", "vision_config is missing"},
        {TOWER("'num_heads':8"), "vision_config: num_heads is 8; it must be 16"},
        {TOWER("'patch_size':16"), "patch_size is 16"},
        {TOWER("'out_hidden_size':1536"), "out_hidden_size is 1536"},
        {TOWER("'rope_parameters':{'rope_theta':500}"), "rope_theta is 500"},
        {TOWER("'depth':1") ",'image_token_id':154880", "image_token_id is 154880"},
    };
    for (size_t i = 0; i < sizeof CASES / sizeof *CASES; i++) {
        assert_ok(read_with(CASES[i][0], ""));
        assert_int_equal(shape.vision.depth, 0);
        assert_fails_with(vision_read(folder(), &shape.vision), CASES[i][1]);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reads_every_field),
        cmocka_unit_test(refuses_a_field_by_name),
        cmocka_unit_test(knows_the_quantisation_methods),
        cmocka_unit_test(names_the_packs_that_it_does_not_read),
        cmocka_unit_test(names_a_bad_file),
        cmocka_unit_test(every_rank_needs_a_head),
        cmocka_unit_test(the_fingerprint_covers_every_field),
        cmocka_unit_test(reads_the_vision_tower),
        cmocka_unit_test(text_is_served_without_a_usable_tower),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
