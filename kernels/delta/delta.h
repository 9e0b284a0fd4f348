/* The gated delta rule, from the raw projections to the gated and normalised head outputs. For each
 * head and token:
 *
 *     q, k, v = silu(conv(projection));  q and k get length 1, then q is divided by sqrt(KDA_DIM)
 *     S = diag(exp g) S;  S += k (sigmoid(beta) (v - S'k))';  o = S'q
 *
 * Kimi delta attention has a bounded gate for each key channel:
 *
 *     g = gate_lower_bound * sigmoid(exp(a_log) * (forget + dt_bias))
 *     output = rms_norm(o) * sigmoid(output gate)
 *
 * Gated DeltaNet has an unbounded one for each head:
 *
 *     g = -exp(a_log) * softplus(forget + dt_bias);  output = rms_norm(o) * silu(output gate)
 *
 * A span runs from its stored state: the rows between that and the span's first come from the
 * slot's ring, and are computed again. */
#ifndef KERNELS_DELTA_DELTA_H
#define KERNELS_DELTA_DELTA_H

#include "kernels/batch.h"
#include "kernels/operation.h"

#define DELTA_LENGTH_EPS 1e-6F

enum delta_input { DELTA_Q, DELTA_K, DELTA_V, DELTA_FORGET, DELTA_INPUTS };

enum delta_rule { RULE_KDA, RULE_GATED_DELTANET };

struct delta_weights {
    float *conv;    /* [q, k and v's columns][CONV_TAPS]; the last tap takes the current token */
    float *a_log;   /* [heads] */
    float *dt_bias; /* one for each column of the forget input */
    float *norm;    /* [KDA_DIM] */
};

struct delta_args {
    struct batch batch;
    enum delta_rule rule;
    const void *inputs;      /* [rows][delta_width()]; see delta_column() */
    const void *output_gate; /* [rows][heads * KDA_DIM] */
    const float *betas;      /* [rows][beta_stride]; needs no alignment */
    int32_t beta_stride, heads;
    int32_t key_heads; /* divides `heads`: each run of heads shares one q and k */
    struct delta_weights weights;
    float gate_lower_bound; /* from -5 to 0 */
    float norm_eps;
    void *slots; /* slot s has delta_slot_bytes() at s * slot_stride_bytes */
    size_t slot_stride_bytes;
    void *output;    /* [rows][heads * KDA_DIM] */
    void *workspace; /* delta_workspace_bytes() */
};

/* A row holds the inputs one after another, each with its heads in order. */
PORTABLE int32_t delta_column(const struct delta_args *args, enum delta_input input, int32_t head) {
    if (input < DELTA_V)
        return (input * args->key_heads + head / (args->heads / args->key_heads)) * KDA_DIM;
    if (input == DELTA_V)
        return (2 * args->key_heads + head) * KDA_DIM;
    return (2 * args->key_heads + args->heads) * KDA_DIM +
           head * (args->rule == RULE_KDA ? KDA_DIM : 1);
}

PORTABLE int32_t delta_width(const struct delta_args *args) {
    return (int32_t)round_up(delta_column(args, DELTA_FORGET, args->heads), 8);
}

struct delta_slot {
    float *states; /* [heads][value][key] */
    float *betas;  /* [RING_ROWS][heads] */
    void *inputs;  /* [RING_ROWS][delta_width()] */
};

PORTABLE size_t delta_slot_bytes(int32_t heads, int32_t element_bytes) {
    return (size_t)heads * ((KDA_DIM * KDA_DIM + RING_ROWS) * sizeof(float) +
                            (size_t)RING_ROWS * DELTA_INPUTS * KDA_DIM * element_bytes);
}

PORTABLE struct delta_slot delta_slot_of(const struct delta_args *args, int32_t slot) {
    float *states = (float *)((char *)args->slots + slot * args->slot_stride_bytes);
    float *betas = states + (size_t)args->heads * KDA_DIM * KDA_DIM;
    struct delta_slot parts = {states, betas, betas + (size_t)RING_ROWS * args->heads};
    return parts;
}

/* One token's inputs and betas, for all heads. */
struct delta_row {
    const void *inputs;
    const float *betas;
};

/* From the step if `position` is in the span, else from the ring. */
PORTABLE struct delta_row delta_row_at(const struct delta_args *args, const struct span *span,
                                       int32_t position, size_t element_bytes) {
    size_t row_bytes = delta_width(args) * element_bytes;
    if (position >= span->position) {
        size_t row = span->first_row + position - span->position;
        struct delta_row fresh = {(const char *)args->inputs + row * row_bytes,
                                  args->betas + row * args->beta_stride};
        return fresh;
    }
    struct delta_slot slot = delta_slot_of(args, span->slot);
    size_t row = position % RING_ROWS;
    struct delta_row kept = {(const char *)slot.inputs + row * row_bytes,
                             slot.betas + row * args->heads};
    return kept;
}

/* Whether the ring must keep the row at `position` for the next step. */
PORTABLE int delta_keeps_row(const struct span *span, int32_t position) {
    return position > span->state_to - CONV_TAPS;
}

C_LINKAGE size_t delta_workspace_bytes_cpu(int32_t chunks, int32_t heads);
C_LINKAGE size_t delta_workspace_bytes_cuda(int32_t chunks, int32_t heads);

DECLARE_OPERATION(delta);

#endif
