/* `lockstep bench` sends a shape for which workers make up weights, and gets steps' profiles. */
#ifndef PROTO_MESSAGES_BENCH_H
#define PROTO_MESSAGES_BENCH_H

#include <float.h>

#include "proto/messages/tags.h"
#include "proto/model/shape.h"

/* The vision tower does not travel, since random weights have none. */
WIRE_MESSAGE(Shape, struct model_shape);
WIRE_MEMBER(hidden, 1, int32, RANGE(1, MAX_HIDDEN));
WIRE_MEMBER(vocabulary, 2, int32, RANGE(1, MAX_VOCABULARY));
WIRE_MEMBER(max_positions, 3, int32, RANGE(1, MAX_CONTEXT));
WIRE_MEMBER(kda_heads, 4, int32, RANGE(1, MAX_HEADS));
WIRE_MEMBER(dsa_heads, 5, int32, RANGE(1, MAX_HEADS));
WIRE_MEMBER(q_rank, 6, int32, RANGE(1, MAX_WIDTH));
WIRE_MEMBER(index_topk, 7, int32, RANGE(1, MAX_INDEX_TOPK));
WIRE_MEMBER(dense_width, 8, int32, RANGE(1, MAX_WIDTH));
WIRE_MEMBER(expert_width, 9, int32, RANGE(1, MAX_WIDTH));
WIRE_MEMBER(shared_width, 10, int32, RANGE(1, MAX_WIDTH));
WIRE_MEMBER(experts, 11, int32, RANGE(1, MAX_EXPERTS));
WIRE_MEMBER(experts_per_token, 12, int32, RANGE(1, MAX_EXPERTS_PER_TOKEN));
WIRE_MEMBER(sinkhorn_rounds, 13, int32, RANGE(1, INT32_MAX));
WIRE_MEMBER(norm_eps, 14, float, RANGE(0, FLT_MAX));
WIRE_MEMBER(hc_eps, 15, float, RANGE(0, FLT_MAX));
WIRE_MEMBER(gate_lower_bound, 16, float, RANGE(-FLT_MAX, 0));
WIRE_MEMBER(swiglu_limit, 17, float, RANGE(0, FLT_MAX));
WIRE_MEMBER(routed_scale, 18, float, RANGE(0, FLT_MAX));
WIRE_MEMBER(normalise_routing, 19, bool);
WIRE_MEMBER(attention, 20, repeated int32, COUNT(layers), LENGTH(1, MAX_LAYERS),
            RANGE(ATTENTION_KDA, ATTENTION_DSA));
WIRE_MEMBER(mlp, 21, repeated int32, COUNT(layers), RANGE(MLP_DENSE, MLP_MOE));

/* A profile divides a step's launches into these kinds. The last three cross the links. */
enum work_kind {
    WORK_EXPERTS,
    WORK_DENSE,
    WORK_ATTENTION,
    WORK_INDEXER,
    WORK_DELTA,
    WORK_MHC,
    WORK_ROUTING,
    WORK_ASSEMBLY,
    WORK_SAMPLING,
    WORK_ROWWISE,
    WORK_ALL_GATHER,
    WORK_ALL_TO_ALL,
    WORK_ONESHOT_GATHER,
};

enum { WORK_KINDS = WORK_ONESHOT_GATHER + 1 };

static inline bool work_crosses_links(enum work_kind kind) {
    return kind >= WORK_ALL_GATHER;
}

WIRE_MESSAGE(WorkTotal, struct work_total);
struct work_total {
    uint64_t launches WIRE(1, uint64);
    uint64_t us WIRE(2, uint64);
    uint64_t received_bytes WIRE(3, uint64); /* These came from the other ranks. */
};

/* This is where one rank's time went in one step. It comes before that step's RESULT. */
WIRE_MESSAGE(Profile, struct step_profile);
struct step_profile {
    int32_t rows WIRE(1, int32, RANGE(0, MAX_STEP_ROWS));
    bool has_prefill WIRE(2, bool);
    /* Beside its launches, a step has the host's own work and the plan's cache operations. */
    uint64_t elapsed_us WIRE(3, uint64);
    struct work_total work[WORK_KINDS] WIRE(4, repeated WorkTotal);
};

#endif
