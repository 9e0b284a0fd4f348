/* The CPU runs the recurrence as written, a token at a time, and stores the state at the same
 * chunk boundaries as CUDA does. */
#include "kernels/device/cpu_math.h"
#include "kernels/device/device.h"

_Static_assert((int)KDA_DIM == RUN_VALUES, "a head's output is one run");

struct token {
    float qkv[DELTA_FORGET][KDA_DIM], decay[KDA_DIM], beta;
};

static const float *input_at(const struct delta_args *args, const struct span *span,
                             int32_t position, enum delta_input input, int32_t head) {
    struct delta_head kept = delta_head_of(args, span->slot, head, sizeof(float));
    const float *row = delta_row_at(args, span, &kept, position, sizeof(float));
    return row +
           (position < span->position ? (int32_t)input * KDA_DIM : delta_column(args, input, head));
}

static void convolve(const struct delta_args *args, const struct span *span, int32_t position,
                     enum delta_input input, int32_t head, float *out) {
    const float *taps = args->weights.conv + (size_t)delta_column(args, input, head) * CONV_TAPS;
    memset(out, 0, KDA_DIM * sizeof(float));
    for (int32_t tap = max_i32(0, CONV_TAPS - 1 - position); tap < CONV_TAPS; tap++) {
        const float *x = input_at(args, span, position - (CONV_TAPS - 1) + tap, input, head);
        for (int32_t c = 0; c < KDA_DIM; c++)
            out[c] += taps[c * CONV_TAPS + tap] * x[c];
    }
    for (int32_t c = 0; c < KDA_DIM; c++)
        out[c] = silu(out[c]);
}

static void set_length(float *x, float length) {
    float scale = length / sqrtf(dot(x, x, KDA_DIM) + DELTA_LENGTH_EPS);
    for (int32_t c = 0; c < KDA_DIM; c++)
        x[c] *= scale;
}

static void read_token(const struct delta_args *args, const struct span *span, int32_t position,
                       int32_t head, struct token *token) {
    for (enum delta_input input = DELTA_Q; input < DELTA_FORGET; input++)
        convolve(args, span, position, input, head, token->qkv[input]);
    set_length(token->qkv[DELTA_Q], 1 / sqrtf(KDA_DIM));
    set_length(token->qkv[DELTA_K], 1);
    const float *forget = input_at(args, span, position, DELTA_FORGET, head);
    const float *bias = args->weights.dt_bias;
    float rate = expf(args->weights.a_log[head]);
    for (int32_t c = 0; c < KDA_DIM; c++)
        token->decay[c] =
            expf(args->rule == RULE_KDA ? args->gate_lower_bound *
                                              sigmoid(rate * (forget[c] + bias[head * KDA_DIM + c]))
                                        : -rate * softplus(*forget + bias[head]));
    struct delta_head kept = delta_head_of(args, span->slot, head, sizeof(float));
    token->beta = sigmoid(*delta_beta_at(args, span, &kept, head, position));
}

static void advance(float (*restrict state)[KDA_DIM], const struct token *restrict token) {
    for (int32_t v = 0; v < KDA_DIM; v++) {
        for (int32_t k = 0; k < KDA_DIM; k++)
            state[v][k] *= token->decay[k];
        float error = token->qkv[DELTA_V][v] - dot(state[v], token->qkv[DELTA_K], KDA_DIM);
        add_scaled(state[v], token->beta * error, token->qkv[DELTA_K], KDA_DIM);
    }
}

static void write_output(const struct delta_args *args, float (*state)[KDA_DIM], const float *query,
                         size_t offset) {
    float output[KDA_DIM];
    const float *gate = (const float *)args->output_gate + offset;
    for (int32_t v = 0; v < KDA_DIM; v++)
        output[v] = dot(state[v], query, KDA_DIM);
    rms_norm(output, output, args->weights.norm, KDA_DIM, args->norm_eps);
    for (int32_t v = 0; v < KDA_DIM; v++)
        output[v] *= args->rule == RULE_KDA ? sigmoid(gate[v]) : silu(gate[v]);
    if (args->mxfp8_output)
        runs_encode(DTYPE_MXFP8, output, 1, (struct mxfp8_run *)args->output + offset / RUN_VALUES);
    else
        memcpy((float *)args->output + offset, output, sizeof output);
}

static void run_head(const struct delta_args *args, const struct span *span, int32_t head) {
    float state[KDA_DIM][KDA_DIM];
    float *stored = delta_head_of(args, span->slot, head, sizeof(float)).state;
    if (span->state_from == 0)
        memset(state, 0, sizeof state);
    else
        memcpy(state, stored, sizeof state);
    for (int32_t position = span->state_from; position < span_end(span); position++) {
        struct token token;
        read_token(args, span, position, head, &token);
        advance(state, &token);
        if (position + 1 == span->state_to)
            memcpy(stored, state, sizeof state);
        if (position < span->position)
            continue;
        size_t row = span->first_row + position - span->position;
        write_output(args, state, token.qkv[DELTA_Q], (row * args->heads + head) * KDA_DIM);
    }
}

static void keep_rows(const struct delta_args *args, const struct span *span, int32_t head) {
    struct delta_head kept = delta_head_of(args, span->slot, head, sizeof(float));
    float(*tail)[DELTA_INPUTS][KDA_DIM] = kept.inputs;
    for (int32_t position = max_i32(span->position, delta_first_kept(span));
         position < span_end(span); position++) {
        for (enum delta_input input = DELTA_Q; input < DELTA_INPUTS; input++)
            memcpy(tail[position % TAIL_ROWS][input], input_at(args, span, position, input, head),
                   (args->rule == RULE_KDA || input != DELTA_FORGET ? KDA_DIM : 1) * sizeof(float));
        kept.betas[position % TAIL_ROWS] = *delta_beta_at(args, span, &kept, head, position);
    }
}

void delta_cpu(struct device *device, const struct delta_args *args) {
    (void)device;
    for (int32_t s = 0; s < args->batch.span_count; s++) {
        struct span span = delta_span(args, s);
        for (int32_t head = 0; head < args->heads && span.rows > 0; head++) {
            run_head(args, &span, head);
            keep_rows(args, &span, head);
        }
    }
}
