#include "kernels/testing/rig.h"

enum gates { GATES_MIXED, GATES_OPEN, GATES_SHUT };

struct problem {
    enum delta_rule rule;
    int32_t heads, key_heads, tokens;
    enum gates gates;
    bool parallel_keys;
};

/* A whole sequence in host memory. `args` has the shapes, and the weights on the device. */
struct sequence {
    struct delta_args args;
    struct delta_weights weights;
    float *inputs, *output_gate, *betas;
    size_t width, channels;
};

static void shape_inputs(const struct sequence *s, struct problem problem) {
    int32_t keys = delta_column(&s->args, DELTA_K, 0),
            forget = delta_column(&s->args, DELTA_FORGET, 0);
    for (size_t t = 1; t < (size_t)problem.tokens && problem.parallel_keys; t++)
        for (int32_t c = keys; c < 2 * keys; c++)
            s->inputs[t * s->width + c] =
                bf16_value(bf16_round(s->inputs[c] + s->inputs[t * s->width + c] / 20));
    for (size_t c = 0; c < s->width - forget && problem.gates != GATES_MIXED; c++)
        s->weights.dt_bias[c] = problem.gates == GATES_OPEN ? -100 : 100;
}

static struct sequence random_sequence(struct rig *rig, struct problem problem) {
    reseed(rig, problem.tokens);
    struct sequence s = {.args = {.rule = problem.rule,
                                  .beta_stride = problem.heads,
                                  .heads = problem.heads,
                                  .key_heads = problem.key_heads,
                                  .gate_lower_bound = -5,
                                  .norm_eps = 1e-5F}};
    s.width = delta_width(&s.args);
    s.channels = (size_t)problem.heads * KDA_DIM;
    size_t taps = (size_t)delta_column(&s.args, DELTA_FORGET, 0) * CONV_TAPS;
    s.weights.conv = host_normals(rig, taps, 0.5F);
    s.weights.a_log = host_normals(rig, problem.heads, 0.5F);
    s.weights.dt_bias = host_normals(rig, s.channels, 3);
    s.weights.norm = host_normals(rig, KDA_DIM, 1);
    s.inputs = host_normals(rig, problem.tokens * s.width, 1);
    s.output_gate = host_normals(rig, problem.tokens * s.channels, 1);
    s.betas = host_normals(rig, (size_t)problem.tokens * problem.heads, 2);
    shape_inputs(&s, problem);
    s.args.weights =
        (struct delta_weights){put_bytes(rig, s.weights.conv, taps * sizeof(float)),
                               put_bytes(rig, s.weights.a_log, problem.heads * sizeof(float)),
                               put_bytes(rig, s.weights.dt_bias, s.channels * sizeof(float)),
                               put_bytes(rig, s.weights.norm, sizeof(float[KDA_DIM]))};
    s.args.slot_stride_bytes = delta_slot_bytes(problem.heads, element_bytes(rig));
    s.args.slots = poisoned(rig, TEST_SLOTS * s.args.slot_stride_bytes);
    return s;
}

/* Each span reads the sequence from its position plus `shift` on. Some steps take two calls. The
 * outputs are left in device memory. */
static void *run_step(struct rig *rig, const struct sequence *s, struct span *spans, int32_t count,
                      int32_t shift) {
    struct delta_args args = s->args;
    args.batch = make_batch(rig, spans, count, 1);
    size_t rows = args.batch.rows, heads = args.heads;
    void *inputs = poisoned_elements(rig, rows * s->width),
         *gate = poisoned_elements(rig, rows * s->channels);
    float *betas = host_zeros(rig, rows * heads, sizeof *betas);
    for (const struct span *span = spans; span < spans + count; span++) {
        size_t from = span->position + shift, to = span->first_row;
        overwrite_elements(rig, element_at(rig, inputs, to * s->width), s->inputs + from * s->width,
                           span->rows * s->width);
        overwrite_elements(rig, element_at(rig, gate, to * s->channels),
                           s->output_gate + from * s->channels, span->rows * s->channels);
        memcpy(betas + to * heads, s->betas + from * heads, span->rows * heads * sizeof *betas);
    }
    args.inputs = inputs;
    args.output_gate = gate;
    args.betas = put_bytes(rig, betas, rows * heads * sizeof *betas);
    size_t head_bytes = args.mxfp8_output ? RUN_BYTES : KDA_DIM * element_bytes(rig);
    args.output = poisoned(rig, rows * heads * head_bytes);

    for (int32_t cut = spans->position % 3 ? random_int(rig, args.batch.rows) : 0, call = cut == 0;
         call < 2; call++) {
        struct delta_args part = args;
        size_t first = part.first_row = call ? cut : 0;
        part.rows = call ? args.batch.rows - cut : cut;
        part.inputs = element_at(rig, inputs, first * s->width);
        part.output_gate = element_at(rig, gate, first * s->channels);
        part.betas += first * heads;
        part.output = (char *)args.output + first * heads * head_bytes;
        rig->device.ops->delta(&rig->device, &part);
        assert_ok(device_finish(&rig->device));
    }
    return args.output;
}

static float *step(struct rig *rig, const struct sequence *s, struct span *spans, int32_t count,
                   int32_t shift) {
    size_t rows = 0;
    for (int32_t i = 0; i < count; i++)
        rows += spans[i].rows;
    return get_elements(rig, run_step(rig, s, spans, count, shift), rows * s->channels);
}

static int32_t boundary(int32_t position) {
    return position / DELTA_CHUNK * DELTA_CHUNK;
}

static struct span final_span(int32_t slot, int32_t position, int32_t rows) {
    return (struct span){.slot = slot,
                         .position = position,
                         .rows = rows,
                         .state_from = boundary(position),
                         .state_to = boundary(position + rows)};
}

static float *in_one_step(struct rig *rig, const struct sequence *s, int32_t tokens) {
    struct span span = final_span(1, 0, tokens);
    return step(rig, s, &span, 1, 0);
}

static double logistic(double x) {
    return 1 / (1 + exp(-x));
}

static void exact_input(const struct sequence *s, int32_t t, enum delta_input input, int32_t head,
                        double *x) {
    size_t first = delta_column(&s->args, input, head);
    double squares = 0;
    for (size_t c = 0; c < KDA_DIM; c++) {
        x[c] = 0;
        for (int32_t back = 0; back < CONV_TAPS && back <= t; back++)
            x[c] += (double)s->weights.conv[(first + c + 1) * CONV_TAPS - 1 - back] *
                    s->inputs[(t - back) * s->width + first + c];
        x[c] *= logistic(x[c]);
        squares += x[c] * x[c];
    }
    for (size_t c = 0; c < KDA_DIM && input != DELTA_V; c++)
        x[c] /= sqrt((squares + 1e-6) * (input == DELTA_Q ? KDA_DIM : 1));
}

static void exact_decay(const struct sequence *s, int32_t t, int32_t head, double *decay) {
    const float *forget = s->inputs + t * s->width + delta_column(&s->args, DELTA_FORGET, head);
    double rate = exp((double)s->weights.a_log[head]);
    for (int32_t c = 0; c < KDA_DIM; c++)
        decay[c] = exp(
            s->args.rule == RULE_KDA
                ? -5 * logistic(rate * ((double)forget[c] + s->weights.dt_bias[head * KDA_DIM + c]))
                : -rate * log1p(exp((double)*forget + s->weights.dt_bias[head])));
}

static void exact_head(const struct sequence *s, int32_t tokens, int32_t head,
                       double (*state)[KDA_DIM], float *outputs) {
    for (int32_t t = 0; t < tokens; t++) {
        double q[KDA_DIM], k[KDA_DIM], v[KDA_DIM], decay[KDA_DIM], o[KDA_DIM] = {0}, squares = 0;
        exact_input(s, t, DELTA_Q, head, q);
        exact_input(s, t, DELTA_K, head, k);
        exact_input(s, t, DELTA_V, head, v);
        exact_decay(s, t, head, decay);
        double beta = logistic(s->betas[t * s->args.heads + head]);
        for (int c = 0; c < KDA_DIM; c++)
            for (int i = 0; i < KDA_DIM; i++)
                v[i] -= (state[c][i] *= decay[c]) * k[c];
        for (int c = 0; c < KDA_DIM; c++)
            for (int i = 0; i < KDA_DIM; i++)
                o[i] += (state[c][i] += beta * v[i] * k[c]) * q[c];
        for (int i = 0; i < KDA_DIM; i++)
            squares += o[i] * o[i];
        for (size_t i = 0, at = t * s->channels + (size_t)head * KDA_DIM; i < KDA_DIM; i++, at++)
            outputs[at] = (float)(o[i] / sqrt(squares / KDA_DIM + s->args.norm_eps) *
                                  s->weights.norm[i] * logistic(s->output_gate[at]) *
                                  (s->args.rule == RULE_KDA ? 1 : s->output_gate[at]));
    }
}

static void check_against_float64(struct rig *rig, struct problem problem) {
    struct sequence s = random_sequence(rig, problem);
    size_t count = problem.tokens * s.channels;
    float *expected = host_zeros(rig, count, sizeof *expected);
    for (int32_t head = 0; head < problem.heads; head++)
        exact_head(&s, problem.tokens, head, host_zeros(rig, KDA_DIM, sizeof(double[KDA_DIM])),
                   expected);
    double error = squared_error(in_one_step(rig, &s, problem.tokens), expected, count);
    double limit = rig->device.kind == DEVICE_CPU ? 1e-9 : (problem.parallel_keys ? 5e-4 : 5e-5);
    if (rig->thorough || !(error < limit))
        print_message("rule %d, gates %d, %s keys, %d tokens: %.2g\n", problem.rule, problem.gates,
                      problem.parallel_keys ? "parallel" : "random", problem.tokens, error);
    assert_true(error < limit);
}

KERNEL_TEST(delta_follows_a_float64_recurrence, ON_BOTH) {
    for (int i = 0; i < 12; i++)
        check_against_float64(rig,
                              (struct problem){i / 6, 2, i / 6 ? 1 : 2, 203, i / 2 % 3, i % 2});
}

KERNEL_TEST(delta_follows_it_for_32k_tokens, ON_CUDA) {
    if (!rig->thorough)
        skip();
    for (int i = 0; i < 12; i++)
        check_against_float64(rig, (struct problem){i / 6, 1, 1, 32768, i / 2 % 3, i % 2});
}

KERNEL_TEST(delta_matches_the_reference, ON_CUDA) {
    static const struct problem PROBLEMS[] = {{RULE_KDA, 21, 21, 70, 0, 0},
                                              {RULE_KDA, 1, 1, 1, 0, 0},
                                              {RULE_GATED_DELTANET, 12, 4, 45, 0, 0}};
    for (const struct problem *p = PROBLEMS; p < PROBLEMS + COUNT_OF(PROBLEMS); p++) {
        struct sequence ours = random_sequence(rig, *p),
                        theirs = random_sequence(rig->reference, *p);
        assert_rows_near(in_one_step(rig, &ours, p->tokens),
                         in_one_step(rig->reference, &theirs, p->tokens), p->tokens, ours.channels,
                         2e-2);
        step(rig, &ours, &(struct span){0}, 0, 0);
    }
}

/* Two slots go through the sequence side by side, in steps of random lengths. */
KERNEL_TEST(delta_gives_the_same_bits_in_steps_of_any_length, ON_BOTH) {
    enum { TOKENS = 400 };
    for (enum delta_rule rule = RULE_KDA; rule <= RULE_GATED_DELTANET; rule++) {
        struct sequence s =
            random_sequence(rig, (struct problem){rule, 2, 2 - (int32_t)rule, TOKENS, 0, 0});
        float *whole = in_one_step(rig, &s, TOKENS);
        struct span spans[2] = {{.slot = 2}, {.slot = 0}};
        while (span_end(&spans[0]) < TOKENS - 100) {
            spans[0] = final_span(2, span_end(&spans[0]),
                                  1 + random_int(rig, random_int(rig, 3) ? 20 : 100));
            spans[1] = final_span(0, span_end(&spans[1]), 1);
            float *outputs = step(rig, &s, spans, 2, 0);
            for (int i = 0; i < 2; i++)
                assert_same_floats(outputs + spans[i].first_row * s.channels,
                                   whole + spans[i].position * s.channels,
                                   spans[i].rows * s.channels);
        }
    }
}

/* Long spans and short ones have a kernel each, and both may begin inside a chunk. */
KERNEL_TEST(delta_quantises_its_output_as_quantise_does, ON_BOTH) {
    enum { TOKENS = 200 };
    static const int32_t ROWS[] = {85, 1, 4, 110};
    struct sequence s = random_sequence(rig, (struct problem){RULE_KDA, 3, 3, TOKENS, 0, 0});
    const float *plain = in_one_step(rig, &s, TOKENS);
    s.args.mxfp8_output = true;
    for (size_t i = 0, position = 0; i < COUNT_OF(ROWS); position += ROWS[i++]) {
        struct span span = final_span(0, (int32_t)position, ROWS[i]);
        assert_runs_of(rig, DTYPE_MXFP8, run_step(rig, &s, &span, 1, 0),
                       plain + position * s.channels, ROWS[i] * s.channels);
    }
}

KERNEL_TEST(delta_forgets_rows_that_are_run_again, ON_BOTH) {
    enum { TOKENS = 120, DECODE_ROWS = 32 };
    struct sequence s =
        random_sequence(rig, (struct problem){RULE_KDA, 1, 1, TOKENS + 2 * DECODE_ROWS, 0, 0});
    float *whole = in_one_step(rig, &s, TOKENS + DECODE_ROWS);
    for (int32_t position = 0, state = 0, rows; position < TOKENS; position += rows) {
        struct span wrong = {.position = position,
                             .rows = DECODE_ROWS,
                             .state_from = state,
                             .state_to = boundary(position)};
        step(rig, &s, &wrong, 1, 7);
        state = wrong.state_to;
        rows = 1 + random_int(rig, DECODE_ROWS);
        struct span right = {
            .position = position, .rows = rows, .state_from = state, .state_to = state};
        assert_same_floats(step(rig, &s, &right, 1, 0), whole + position * s.channels,
                           rows * s.channels);
    }
}
