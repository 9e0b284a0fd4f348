#include "worker/weights/vision_weights.h"

#include <stdio.h>

static struct linear load_linear(struct loader *loader, const char *module, int32_t outputs,
                                 int32_t inputs) {
    char name[48];
    snprintf(name, sizeof name, "%s.weight", module);
    struct stored_rows rows = whole_matrix(name, outputs, inputs);
    rows.has_bias = true;
    struct matrix matrix = load_matrix(loader, rows);
    snprintf(name, sizeof name, "%s.bias", module);
    return (struct linear){{.matrix = matrix}, load_vector(loader, name, outputs)};
}

static void load_block(struct loader *loader, const struct vision_shape *shape,
                       struct vision_block_weights *block) {
    int32_t width = shape->width;
    block->attention_norm = load_vector(loader, "norm1.weight", width);
    block->qkv = load_linear(loader, "attn.qkv", 3 * width, width);
    block->query_norm = load_vector(loader, "attn.q_norm.weight", VISION_HEAD_DIM);
    block->key_norm = load_vector(loader, "attn.k_norm.weight", VISION_HEAD_DIM);
    block->output = load_linear(loader, "attn.proj", width, width);
    block->mlp_norm = load_vector(loader, "norm2.weight", width);
    block->mlp.gate = load_linear(loader, "mlp.gate_proj", shape->mlp_width, width);
    block->mlp.up = load_linear(loader, "mlp.up_proj", shape->mlp_width, width);
    block->mlp.down = load_linear(loader, "mlp.down_proj", width, shape->mlp_width);
}

static void load_merger(struct loader *loader, const struct sharding *sharding,
                        struct merger_weights *merger) {
    const struct vision_shape *shape = &sharding->shape.vision;
    int32_t hidden = shape->output_width, width = shape->merger_width;
    merger->downsample.weight.matrix = load_convolution(
        loader, (struct stored_convolution){"downsample.weight", hidden, .channels = shape->width,
                                            .frames = 1, .side = TOKEN_PIXELS / PATCH_PIXELS});
    merger->downsample.bias = load_vector(loader, "downsample.bias", hidden);
    merger->projection = load_whole(loader, "merger.proj.weight", hidden, hidden);
    merger->norm = load_vector(loader, "merger.post_projection_norm.weight", hidden);
    merger->norm_bias = load_vector(loader, "merger.post_projection_norm.bias", hidden);
    merger->mlp.gate.weight = load_whole(loader, "merger.gate_proj.weight", width, hidden);
    merger->mlp.up.weight = load_whole(loader, "merger.up_proj.weight", width, hidden);
    struct stored_rows down = matrix_shard("merger.down_proj.weight", sharding->hidden, width);
    merger->mlp.down.weight = weight_of(loader, load_matrix(loader, down), sharding->hidden, false);
}

void load_vision(struct loader *loader, const struct sharding *sharding,
                 struct vision_weights *vision) {
    const struct vision_shape *shape = &sharding->shape.vision;
    *vision = (struct vision_weights){0};
    for (int32_t index = 0; index < shape->depth; index++) {
        snprintf(loader->prefix, sizeof loader->prefix, VISION_PREFIX "blocks.%d.", index);
        load_block(loader, shape, &vision->blocks[index]);
    }
    snprintf(loader->prefix, sizeof loader->prefix, VISION_PREFIX);
    vision->patch_embedding.weight.matrix = load_convolution(
        loader, (struct stored_convolution){"patch_embed.proj.weight", shape->width, PIXEL_CHANNELS,
                                            PATCH_FRAMES, PATCH_PIXELS});
    vision->patch_embedding.bias = load_vector(loader, "patch_embed.proj.bias", shape->width);
    vision->final_norm = load_vector(loader, "post_layernorm.weight", shape->width);
    load_merger(loader, sharding, &vision->merger);
    loader->prefix[0] = '\0';
}
