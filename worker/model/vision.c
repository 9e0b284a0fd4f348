/* The vision tower is a transformer over an image's patches, and then a merger that makes one
 * embedding of each four. A rank runs its own patches through whole weights, and only the keys and
 * values are gathered. Where the pieces are cut changes no operation. */
#include "worker/model/vision.h"

#include "worker/parallel/collectives.h"
#include "worker/runner/ops/ops.h"

static struct tensor attention(struct pass *pass, const struct vision_block_weights *weights,
                               struct patch_range patches, struct tensor x) {
    struct rotary_weights heads = {weights->qkv.bias, weights->query_norm, weights->key_norm};
    struct attention_inputs inputs =
        rotary(pass, heads, patches, gemm(pass, &weights->qkv.weight, x));
    x = full_attention(pass, inputs.queries, all_gather(pass, inputs.keys_values));
    return gemm(pass, &weights->output.weight, x);
}

static struct tensor mlp_activations(struct pass *pass, const struct vision_mlp_weights *weights,
                                     struct tensor x) {
    struct tensor gate = gemm(pass, &weights->gate.weight, x);
    struct tensor up = gemm(pass, &weights->up.weight, x);
    return swiglu(pass, gate, weights->gate.bias, up, weights->up.bias);
}

/* Gives the weight of the norm before a block, or after the last one. */
static const float *norm_before(const struct pass *pass, int32_t index) {
    const struct vision_weights *weights = &pass->weights->vision;
    return index < pass->shape->vision.depth ? weights->blocks[index].attention_norm
                                             : weights->final_norm;
}

static void embed_patches(struct pass *pass, const struct image *image) {
    const struct linear *embedding = &pass->weights->vision.patch_embedding;
    struct tensor x = cut_patches(pass, image->pixels, image->own, image->stream.residual);
    x = gemm(pass, &embedding->weight, x);
    add_and_norm(pass, image->stream, true, x, embedding->bias, norm_before(pass, 0));
    end_block(pass, image->stream.normed);
}

static void run_block(struct pass *pass, const struct image *image, int32_t index) {
    const struct vision_block_weights *weights = &pass->weights->vision.blocks[index];
    struct vision_stream stream = image->stream;
    struct tensor x = attention(pass, weights, image->own, stream.normed);
    add_and_norm(pass, stream, false, x, weights->output.bias, weights->mlp_norm);
    end_block(pass, stream.normed);

    x = gemm(pass, &weights->mlp.down.weight, mlp_activations(pass, &weights->mlp, stream.normed));
    add_and_norm(pass, stream, false, x, weights->mlp.down.bias, norm_before(pass, index + 1));
    end_block(pass, stream.normed);
}

/* A token's patches are consecutive rows, so they already lie side by side. */
static struct tensor as_tokens(struct tensor patches) {
    patches.rows /= TOKEN_PATCHES;
    patches.stride = patches.columns *= TOKEN_PATCHES;
    return patches;
}

/* Gives this rank's columns of the rows of the embedding table that are to hold the image. */
static struct tensor embeddings_of(const struct pass *pass, const struct tower_work *work) {
    int32_t vocabulary = pass->shape->vocabulary;
    struct tensor table = tensor_at(pass->weights->embedding, pass->activation_type,
                                    vocabulary + image_embedding_rows(pass->sharding),
                                    pass->sharding->hidden.mine.count);
    return row_range(table, vocabulary + work->embedding_row, tower_tokens(work));
}

static void merge_patches(struct pass *pass, const struct image *image) {
    const struct merger_weights *weights = &pass->weights->vision.merger;
    struct tensor x = gemm(pass, &weights->downsample.weight, as_tokens(image->stream.normed));
    x = gemm(pass, &weights->projection, add_bias(pass, x, weights->downsample.bias));
    x = mlp_activations(pass, &weights->mlp, gelu_norm(pass, weights->norm, weights->norm_bias, x));
    gemm_into(pass, &weights->mlp.down.weight, all_gather(pass, x),
              embeddings_of(pass, &image->work));
}

void encode_image(struct pass *pass, const struct image *image) {
    int32_t depth = pass->shape->vision.depth, first = image->work.first_piece;
    int32_t end = first + image->work.pieces;
    pass->step = &image->patches;
    if (first == 0)
        embed_patches(pass, image);
    for (int32_t index = first; index < min_i32(end, depth); index++)
        run_block(pass, image, index);
    pass->step = &image->tokens;
    if (end > depth)
        merge_patches(pass, image);
}
