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
 * slot's tail buffer, and are computed again. */
#ifndef KERNELS_DELTA_DELTA_H
#define KERNELS_DELTA_DELTA_H

#include "kernels/device/batch.h"
#include "kernels/rowwise/quantise.h"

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
    /* The call covers these rows of the batch, and the arrays below begin with them. Several
     * calls must cover a batch in order. */
    int32_t first_row, rows;
    enum delta_rule rule;
    const void *inputs;      /* [rows][delta_width()]; see delta_column() */
    const void *output_gate; /* [rows][heads * KDA_DIM] */
    const float *betas;      /* [rows][beta_stride]; needs no alignment */
    int32_t beta_stride, heads;
    int32_t key_heads; /* divides `heads`: each run of heads shares one q and k */
    struct delta_weights weights;
    float gate_lower_bound; /* from -5 to 0 */
    float norm_eps;
    /* Early: slot s has delta_slot_bytes() at s * slot_stride_bytes. It may be written early too.
     */
    void *slots;
    size_t slot_stride_bytes;
    void *output; /* [rows][heads * KDA_DIM] */
    /* With this set, which only KDA allows, a head's output is a run of DTYPE_MXFP8. The kernel has
     * no registers to spare for two NVFP4 terms. */
    bool mxfp8_output;
};

PORTABLE int32_t delta_state_at(const struct span *span, int32_t position) {
    return min_i32(max_i32(position / DELTA_CHUNK * DELTA_CHUNK, span->state_from), span->state_to);
}

/* Returns what a call covers of span number `index`, as a span of its own, which may have no
 * rows. */
PORTABLE struct span delta_span(const struct delta_args *args, int32_t index) {
    struct span whole = args->batch.spans[index], covered = whole;
    int32_t skipped = max_i32(args->first_row - whole.first_row, 0);
    covered.position += skipped;
    covered.first_row += skipped - args->first_row;
    covered.rows = min_i32(whole.rows - skipped, args->rows - covered.first_row);
    if (skipped > 0)
        covered.state_from = delta_state_at(&whole, covered.position);
    covered.state_to = delta_state_at(&whole, span_end(&covered));
    return covered;
}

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

/* A slot keeps a state and two tail buffers for each head, one head after another. */
struct delta_head {
    float *state; /* [value][key] */
    float *betas; /* [TAIL_ROWS] */
    void *inputs; /* [TAIL_ROWS][DELTA_INPUTS][KDA_DIM] */
};

PORTABLE size_t delta_slot_bytes(int32_t heads, size_t element_bytes) {
    return heads * ((KDA_DIM * KDA_DIM + TAIL_ROWS) * sizeof(float) +
                    element_bytes * TAIL_ROWS * DELTA_INPUTS * KDA_DIM);
}

PORTABLE struct delta_head delta_head_of(const struct delta_args *args, int32_t slot, int32_t head,
                                         size_t element_bytes) {
    float *state = (float *)((char *)args->slots + slot * args->slot_stride_bytes +
                             delta_slot_bytes(head, element_bytes));
    float *betas = state + (size_t)KDA_DIM * KDA_DIM;
    struct delta_head kept = {state, betas, betas + TAIL_ROWS};
    return kept;
}

/* Returns the step's row if `position` is in the span, and otherwise the tail buffer's. */
PORTABLE const void *delta_row_at(const struct delta_args *args, const struct span *span,
                                  const struct delta_head *kept, int32_t position,
                                  size_t element_bytes) {
    if (position < span->position)
        return (const char *)kept->inputs +
               (uint32_t)position % TAIL_ROWS * element_bytes * DELTA_INPUTS * KDA_DIM;
    return (const char *)args->inputs +
           (span->first_row + position - span->position) * (delta_width(args) * element_bytes);
}

PORTABLE const float *delta_beta_at(const struct delta_args *args, const struct span *span,
                                    const struct delta_head *kept, int32_t head, int32_t position) {
    if (position < span->position)
        return &kept->betas[position % TAIL_ROWS];
    return &args->betas[(size_t)(span->first_row + position - span->position) * args->beta_stride +
                        head];
}

/* The tail buffer must keep the rows from this position on for the next step. */
PORTABLE int32_t delta_first_kept(const struct span *span) {
    return span->state_to - (CONV_TAPS - 1);
}

#endif
