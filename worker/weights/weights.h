/* A rank's weights, in device memory. */
#ifndef WORKER_WEIGHTS_WEIGHTS_H
#define WORKER_WEIGHTS_WEIGHTS_H

#include "worker/weights/loader.h"
#include "worker/weights/vision_weights.h"

struct kda_weights {
    struct weight q, k, v, forget_a, forget_b, gate_a, gate_b, beta, output;
    struct delta_weights delta;
};

struct indexer_weights {
    struct weight query, key, gate, head_weights;
};

struct dsa_weights {
    struct weight query_a, query_b, latent, keys, values, output;
    struct indexer_weights indexer;
    struct kv_append_weights norms;
};

struct moe_weights {
    struct weight router;
    float *router_bias;
    struct mlp_weights experts, shared;
};

struct layer_weights {
    struct mhc_weights attention_mhc, mlp_mhc;
    float *attention_norm, *mlp_norm;
    union {
        struct kda_weights kda;
        struct dsa_weights dsa;
    };
    union {
        struct mlp_weights dense;
        struct moe_weights moe;
    };
};

struct mtp_weights {
    float *embedding_norm, *hidden_norm, *attention_norm, *mlp_norm, *final_norm;
    struct weight joint, head; /* The head is a coarser copy of the trunk's, or that itself. */
    struct dsa_weights dsa;
    struct moe_weights moe;
};

struct weights {
    /* These are this rank's columns. The buffer of images' embeddings follows the vocabulary's
     * rows, so that one lookup serves rows of both kinds. */
    void *embedding;
    struct layer_weights layers[MAX_LAYERS];
    float *final_norm;
    struct weight head;
    struct mtp_weights mtp;
    struct vision_weights vision;
};

/* The layer is optional, whatever the config says. */
bool has_mtp_layer(struct weight_source *source, const struct model_shape *shape);

/* Fills `weights` from the loader's arena, or only measures them. */
struct status weights_load(struct weights *weights, struct loader *loader,
                           const struct sharding *sharding);

#endif
