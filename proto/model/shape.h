/* A shape is what a checkpoint's config.json says about the model. */
#ifndef PROTO_MODEL_SHAPE_H
#define PROTO_MODEL_SHAPE_H

#include <stdbool.h>
#include <stdint.h>

#include "base/status.h"
#include "proto/model/limits.h"
#include "proto/model/vision.h"

enum attention_kind { ATTENTION_KDA, ATTENTION_DSA };
enum mlp_kind { MLP_DENSE, MLP_MOE };

struct model_shape {
    int32_t hidden, vocabulary, layers, max_positions;
    int32_t kda_heads, dsa_heads, q_rank, index_topk;
    int32_t dense_width, expert_width;
    int32_t shared_width; /* This is the width of all shared experts together. */
    int32_t experts, experts_per_token;
    int32_t sinkhorn_rounds;
    float norm_eps, hc_eps, gate_lower_bound, swiglu_limit, routed_scale;
    bool normalise_routing;
    uint8_t attention[MAX_LAYERS]; /* Each is an enum attention_kind. */
    uint8_t mlp[MAX_LAYERS];       /* Each is an enum mlp_kind. */
    struct vision_shape vision;
};

/* Reads `model_dir`/config.json. A shape that Lockstep cannot run is refused by its field name. */
struct status shape_read(const char *model_dir, struct model_shape *shape);

/* shape_read() passes over a tower that is missing or that Lockstep cannot run, since text needs
 * none. This refuses it, by its field name. */
struct status vision_read(const char *model_dir, struct vision_shape *vision);

/* Checks a shape that came from no config.json, and whose sizes are each within their limits. */
struct status shape_check_granules(const struct model_shape *shape);

/* Every rank needs a head of each kind that the model uses. */
struct status shape_check_ranks(const struct model_shape *shape, int32_t ranks);

/* Equal shapes have equal fingerprints, on any machine. */
uint64_t shape_fingerprint(const struct model_shape *shape);

#endif
