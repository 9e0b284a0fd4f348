/* The operations that only the vision tower has. They work as those of ops.h do, on the rows that a
 * rank owns. */
#ifndef WORKER_RUNNER_OPS_VISION_H
#define WORKER_RUNNER_OPS_VISION_H

#include "worker/runner/pass.h"

/* Gives the rows of the patches, owned as those of `like` are. `pixels` is in device memory. */
struct tensor cut_patches(struct pass *pass, const uint8_t *pixels, struct patch_range patches,
                          struct tensor like);

/* The tower has one residual stream. `normed` is the input of the block that comes next. */
struct vision_stream {
    struct tensor residual, normed;
};

/* Adds a linear layer's output and bias to the stream, or with `begins` starts the stream from
 * them, and normalises the sum. */
void add_and_norm(struct pass *pass, struct vision_stream stream, bool begins, struct tensor output,
                  const float *bias, const float *norm);

/* Works in place. */
struct tensor add_bias(struct pass *pass, struct tensor x, const float *bias);

struct attention_inputs {
    struct tensor queries, keys_values;
};

struct attention_inputs rotary(struct pass *pass, struct rotary_weights weights,
                               struct patch_range patches, struct tensor qkv);

struct tensor full_attention(struct pass *pass, struct tensor queries, struct tensor keys_values);

/* The results replace the gates. */
struct tensor swiglu(struct pass *pass, struct tensor gate, const float *gate_bias,
                     struct tensor up, const float *up_bias);

struct tensor gelu_norm(struct pass *pass, const float *weight, const float *bias, struct tensor x);

#endif
