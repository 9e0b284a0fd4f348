#include "worker/runner/ops/vision.h"

#include "worker/parallel/collectives.h"

static const float LAYER_NORM_EPS = 1e-5F; /* This is torch's default, and no config changes it. */

static void declare_activations(struct pass *pass, const void *field, unsigned access,
                                struct tensor tensor, int32_t columns) {
    declare(pass, field, access, tensor, pass->activation_type, columns);
}

struct tensor cut_patches(struct pass *pass, const uint8_t *pixels, struct patch_range patches,
                          struct tensor like) {
    const struct vision_settings *settings = &pass->sharding->assignment.vision;
    struct tensor output = new_activations(pass, like, PATCH_INPUTS);
    INVARIANT(output.rows == patches.count);
    struct patches_args *args = APPEND(pass, patches, .pixels = pixels, .patches = patches);
    memcpy(args->mean, settings->mean, sizeof args->mean);
    memcpy(args->deviation, settings->deviation, sizeof args->deviation);
    declare_activations(pass, &args->output, WRITES, output, PATCH_INPUTS);
    return output;
}

static struct norm_args *append_norm(struct pass *pass, struct tensor x, const float *bias,
                                     struct tensor output) {
    struct norm_args *args = APPEND(pass, norm, .bias = bias, .rows = x.rows,
                                    .output_stride = x.columns, .width = x.columns);
    declare_gathered(pass, &args->input, x);
    declare_activations(pass, &args->output, WRITES, output, x.columns);
    return args;
}

void add_and_norm(struct pass *pass, struct vision_stream stream, bool begins, struct tensor output,
                  const float *bias, const float *norm) {
    float chosen_eps = pass->sharding->assignment.vision.norm_eps;
    struct norm_args *args = append_norm(pass, output, bias, stream.normed);
    args->weight = norm;
    args->eps = chosen_eps > 0 ? chosen_eps : pass->shape->vision.norm_eps;
    if (!begins)
        declare_activations(pass, &args->addend, READS, stream.residual, output.columns);
    declare_activations(pass, &args->sum, WRITES, stream.residual, output.columns);
}

struct tensor add_bias(struct pass *pass, struct tensor x, const float *bias) {
    append_norm(pass, x, bias, x);
    return x;
}

struct attention_inputs rotary(struct pass *pass, struct rotary_weights weights,
                               struct patch_range patches, struct tensor qkv) {
    int32_t width = pass->shape->vision.width;
    struct attention_inputs inputs = {new_activations(pass, qkv, width),
                                      new_activations(pass, qkv, 2 * width)};
    INVARIANT(qkv.rows == patches.count);
    struct rotary_args *args = APPEND(pass, rotary, .weights = weights, .patches = patches,
                                      .width = width, .eps = pass->shape->vision.norm_eps);
    declare_activations(pass, &args->qkv, READS, qkv, 3 * width);
    declare_activations(pass, &args->queries, WRITES, inputs.queries, width);
    declare_activations(pass, &args->keys_values, WRITES, inputs.keys_values, 2 * width);
    return inputs;
}

struct tensor full_attention(struct pass *pass, struct tensor queries, struct tensor keys_values) {
    const struct vision_shape *shape = &pass->shape->vision;
    struct tensor output = new_activations(pass, queries, shape->width);
    struct full_attention_args *args = APPEND(pass, full_attention, .rows = queries.rows,
                                              .heads = shape->heads, .keys = keys_values.rows);
    declare_activations(pass, &args->queries, READS, queries, shape->width);
    declare_activations(pass, &args->keys_values, READS | ALL_ROWS, keys_values, 2 * shape->width);
    declare_activations(pass, &args->output, WRITES, output, shape->width);
    return output;
}

struct tensor swiglu(struct pass *pass, struct tensor gate, const float *gate_bias,
                     struct tensor up, const float *up_bias) {
    struct swiglu_args *args =
        APPEND(pass, swiglu, .gate_bias = gate_bias, .up_bias = up_bias, .rows = gate.rows,
               .width = gate.columns, .limit = pass->shape->vision.swiglu_limit);
    declare_activations(pass, &args->gate, READS, gate, gate.columns);
    declare_activations(pass, &args->up, READS, up, gate.columns);
    declare_activations(pass, &args->output, WRITES, gate, gate.columns);
    return gate;
}

struct tensor gelu_norm(struct pass *pass, const float *weight, const float *bias,
                        struct tensor x) {
    struct tensor output = new_activations(pass, x, x.columns);
    struct gelu_norm_args *args = APPEND(pass, gelu_norm, .weight = weight, .bias = bias,
                                         .rows = x.rows, .width = x.columns, .eps = LAYER_NORM_EPS);
    declare_activations(pass, &args->input, READS, x, x.columns);
    declare_activations(pass, &args->output, WRITES, output, x.columns);
    return output;
}
