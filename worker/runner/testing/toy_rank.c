#include "worker/runner/testing/toy_rank.h"

#include "base/testing.h"

static struct status find_matrix(struct weight_source *source, struct stored_matrix *matrix) {
    (void)source;
    matrix->format = FORMAT_F32;
    return status_ok();
}

static struct status read_rows(struct weight_source *source, const struct stored_matrix *matrix,
                               struct slice rows, void *values, void *scales, float *global_scale) {
    (void)source, (void)scales;
    uint64_t key = 0;
    for (const char *letter = matrix->name; *letter; letter++)
        key = counted_bits(key, *letter);
    size_t first = (size_t)rows.first * matrix->inputs;
    float mean = strstr(matrix->name, "norm.weight") ? 1 : 0;
    for (size_t i = 0; i < (size_t)rows.count * matrix->inputs; i++)
        ((float *)values)[i] = mean + counted_normal(key, first + i) / 16;
    *global_scale = 1;
    return status_ok();
}

static struct status echo(struct transport *transport, void *buffer, size_t stride_bytes,
                          const size_t *shard_bytes) {
    for (int32_t rank = 1; rank < transport->ranks; rank++) {
        assert_true(shard_bytes[rank] <= shard_bytes[0]);
        memcpy((char *)buffer + rank * stride_bytes, buffer, shard_bytes[rank]);
    }
    return status_ok();
}

static struct status echo_to_all(struct transport *transport, void *buffer, size_t stride_bytes,
                                 const size_t *shard_bytes) {
    for (int32_t rank = 1; rank < transport->ranks; rank++)
        memcpy((char *)buffer + (transport->ranks + rank) * stride_bytes, buffer,
               shard_bytes[rank]);
    return status_ok();
}

struct weight_source *toy_source(void) {
    static struct weight_source source = {.find = find_matrix, .read = read_rows};
    return &source;
}

struct model_shape toy_shape(int32_t hidden) {
    struct model_shape shape = {.hidden = hidden,
                                .vocabulary = TOY_VOCABULARY,
                                .layers = 3,
                                .kda_heads = 2,
                                .dsa_heads = 2,
                                .q_rank = 128,
                                .index_topk = 16,
                                .dense_width = hidden,
                                .expert_width = 128,
                                .shared_width = 128,
                                .experts = 4,
                                .experts_per_token = 2,
                                .sinkhorn_rounds = 4,
                                .norm_eps = 1e-5F,
                                .hc_eps = 1e-6F,
                                .gate_lower_bound = -5,
                                .swiglu_limit = 10,
                                .routed_scale = 1,
                                .attention = {ATTENTION_KDA, ATTENTION_DSA, ATTENTION_KDA},
                                .mlp = {MLP_DENSE, MLP_MOE, MLP_MOE}};
    return shape;
}

void toy_rank_open_at(struct toy_rank *rank, int32_t ranks, int32_t hidden, bool whole_attention,
                      struct precision precision) {
    static const atomic_bool NEVER;
    struct model_shape shape = toy_shape(hidden);
    struct assignment assignment = {.ranks = ranks,
                                    .max_rows = TOY_ROWS,
                                    .slots = TOY_SLOTS,
                                    .context = PAGE_TOKENS,
                                    .tokens = TOY_VOCABULARY,
                                    .drafts = true,
                                    .precision = precision,
                                    .overlap_rows = TOY_OVERLAP_ROWS};
    device_open_cpu(&rank->device);
    rank->transport = (struct transport){
        .all_gather = echo, .all_to_all = echo_to_all, .aborted = &NEVER, .ranks = ranks};
    quantising_source_open(&rank->source, toy_source(), precision.dense);
    assert_ok(
        runner_create(&rank->runner, &rank->device, &rank->source.source, &shape, &assignment));
    runner_inherit(rank->runner, NULL, &(struct start){.whole_attention = whole_attention});
    assert_ok(runner_take_memory(rank->runner, TOY_SLOTS, &rank->transport));
    assert_ok(runner_load_weights(rank->runner, (struct load_watcher){0}));
}

void toy_rank_open(struct toy_rank *rank, int32_t ranks, int32_t hidden, bool whole_attention) {
    toy_rank_open_at(rank, ranks, hidden, whole_attention, preset_precision(PRECISION_STORED));
}

void toy_rank_close(struct toy_rank *rank) {
    runner_destroy(rank->runner);
    rank->device.ops->close(&rank->device);
}

uint64_t hash_result(uint64_t hash, const struct step_result *result) {
    hash = counted_bits(hash, result->digest);
    for (int32_t i = 0; i < result->count; i++)
        hash = counted_bits(hash ^ result->tokens[i], float_bits(result->logprobs[i]));
    for (int32_t i = 0; i < result->drafted_count * MAX_DRAFTS; i++)
        hash = counted_bits(hash, result->drafted[i / MAX_DRAFTS].tokens[i % MAX_DRAFTS]);
    return hash;
}
