/* The vision tower's weights. The ranks divide an image by its patches, so each holds all of them,
 * but for the merger's last matrix. */
#ifndef WORKER_WEIGHTS_VISION_WEIGHTS_H
#define WORKER_WEIGHTS_VISION_WEIGHTS_H

#include "worker/weights/loader.h"

/* A GEMM takes the weight, and the operation after it adds the bias, which may be NULL. */
struct linear {
    struct weight weight;
    float *bias;
};

struct vision_mlp_weights {
    struct linear gate, up, down;
};

struct vision_block_weights {
    float *attention_norm, *query_norm, *key_norm, *mlp_norm;
    struct linear qkv, output;
    struct vision_mlp_weights mlp;
};

struct merger_weights {
    struct linear downsample;
    struct weight projection;
    float *norm, *norm_bias;
    struct vision_mlp_weights mlp; /* Its outputs are divided as the embedding table's are. */
};

struct vision_weights {
    struct linear patch_embedding;
    struct vision_block_weights blocks[MAX_VISION_DEPTH];
    float *final_norm;
    struct merger_weights merger;
};

void load_vision(struct loader *loader, const struct sharding *sharding,
                 struct vision_weights *vision);

#endif
