#include "worker/runner/scratch.h"

/* Rows are scored in as many turns as this needs, however long the context is. */
enum { MAX_SCORE_BYTES = 384 << 20 };

struct layout {
    const struct sharding *sharding;
    const struct device *device;
    struct arena *arena;
    size_t rows;
};

static void *take_rows(const struct layout *layout, size_t width) {
    return arena_take(layout->arena, layout->rows * width,
                      dtype_bytes(layout->device->activation_type));
}

static void *take_word_rows(const struct layout *layout, size_t width) {
    return arena_take(layout->arena, layout->rows * width, sizeof(float));
}

static size_t larger(size_t a, size_t b) {
    return a > b ? a : b;
}

static void lay_out_kda(const struct layout *layout, struct scratch *scratch) {
    const struct sharding *sharding = layout->sharding;
    struct kda_scratch *kda = &scratch->kda;
    size_t channels = sharding->kda_outputs.mine.count;
    kda->inputs = take_rows(layout, DELTA_INPUTS * channels);
    kda->low_ranks = take_rows(layout, (size_t)2 * KDA_DIM);
    kda->output_gate = take_rows(layout, channels);
    kda->betas = take_word_rows(layout, sharding->shape.kda_heads);
    kda->head_outputs = take_rows(layout, sharding->kda_outputs.total);
}

static void lay_out_dsa(const struct layout *layout, struct scratch *scratch) {
    const struct sharding *sharding = layout->sharding;
    struct dsa_scratch *dsa = &scratch->dsa;
    size_t heads = sharding->dsa_heads.count;
    dsa->low_queries = take_rows(layout, sharding->shape.q_rank);
    dsa->latents = take_rows(layout, LATENT_DIM);
    dsa->pool_inputs = take_rows(layout, POOL_INPUT_WIDTH);
    dsa->queries = take_rows(layout, heads * QK_DIM);
    dsa->attended = take_rows(layout, heads * LATENT_DIM);
    dsa->head_outputs = take_rows(layout, sharding->dsa_outputs.total);
    dsa->index_queries = take_rows(layout, (size_t)INDEX_HEADS * INDEX_DIM);
    dsa->head_weights = take_word_rows(layout, INDEX_HEADS);
    dsa->picks = take_word_rows(layout, sharding->k);
    size_t all_scores =
        layout->rows * round_up(sharding->assignment.context, PAGE_TOKENS) / POOL_TOKENS;
    size_t most = MAX_SCORE_BYTES / sizeof(float);
    dsa->score_capacity = all_scores < most ? all_scores : most;
    dsa->scores = arena_take(layout->arena, dsa->score_capacity, sizeof(float));
    dsa->peaks = arena_take(layout->arena, dsa->score_capacity / PEAK_POOLS, sizeof(float));
    dsa->attention_workspace = arena_take(layout->arena, 1, ATTENTION_WORKSPACE_BYTES);
    dsa->select_workspace = arena_take(layout->arena, 1, SELECT_WORKSPACE_BYTES);
}

static void lay_out_moe(const struct layout *layout, struct scratch *scratch) {
    const struct sharding *sharding = layout->sharding;
    struct moe_scratch *moe = &scratch->moe;
    size_t picks = sharding->shape.experts_per_token;
    moe->logits = take_word_rows(layout, sharding->shape.experts);
    moe->weights = take_word_rows(layout, picks);
    moe->expert_ids = take_word_rows(layout, picks);
    moe->order = take_word_rows(layout, picks);
    moe->places = take_word_rows(layout, picks);
    moe->sort_workspace = arena_take(layout->arena, 1, SORT_WORKSPACE_BYTES);
    moe->tiles =
        arena_take(layout->arena,
                   expert_tile_capacity((int32_t)(layout->rows * picks), sharding->shape.experts),
                   sizeof(struct expert_tile));
    moe->activations = take_rows(layout, picks * sharding->expert.total);
    moe->shared_activations = take_rows(layout, sharding->shared.total);
    moe->expert_outputs = take_rows(layout, picks * sharding->hidden.mine.count);
}

static void lay_out_dense(const struct layout *layout, struct scratch *scratch) {
    scratch->dense_activations = take_rows(layout, layout->sharding->dense.total);
}

static void lay_out_head(const struct layout *layout, struct scratch *scratch) {
    size_t count = (size_t)LOGIT_ROWS * layout->sharding->vocabulary.total;
    scratch->logits = arena_take(layout->arena, count, sizeof(float));
    scratch->adjusted_logits = arena_take(layout->arena, count, sizeof(float));
}

/* Rank 0's, which is the widest. */
static size_t widest_part(const struct sharding *sharding, struct shard shard) {
    return slice_of(shard.total, shard.granule, sharding->assignment.ranks, 0).count;
}

/* Every rank's part of a gather is given the room of the largest. Gathers that run aside divide it
 * evenly. */
static size_t gather_capacity(const struct layout *layout) {
    const struct sharding *sharding = layout->sharding;
    if (sharding->assignment.ranks == 1)
        return 0;
    size_t columns = sharding->shape.experts_per_token * widest_part(sharding, sharding->expert) +
                     widest_part(sharding, sharding->shared);
    struct shard shards[] = {sharding->kda_outputs, sharding->dsa_outputs, sharding->hidden,
                             sharding->dense};
    for (size_t i = 0; i < sizeof shards / sizeof *shards; i++)
        columns = larger(columns, widest_part(sharding, shards[i]));
    size_t row_bytes = larger(columns * dtype_bytes(layout->device->activation_type),
                              sharding->k * sizeof(struct candidate));
    size_t bytes = larger(round_up(layout->rows, SIDE_STREAM_EVENTS) * row_bytes,
                          LOGIT_ROWS * widest_part(sharding, sharding->vocabulary) * sizeof(float));
    return sharding->assignment.ranks *
           round_up(bytes, (size_t)SIDE_STREAM_EVENTS * ARENA_ALIGNMENT);
}

void scratch_lay_out(struct scratch *scratch, const struct sharding *sharding,
                     const struct device *device, struct arena *arena) {
    struct layout layout = {sharding, device, arena, sharding->assignment.max_rows};
    int32_t hidden = sharding->shape.hidden;
    scratch->streams = take_rows(&layout, (size_t)MHC_STREAMS * hidden);
    scratch->block_input = take_rows(&layout, hidden);
    scratch->block_output = take_rows(&layout, hidden);
    scratch->merges = arena_take(arena, layout.rows, sizeof(struct mhc_merge));

    scratch->gather_capacity = gather_capacity(&layout);
    scratch->gather_staging = arena_take(arena, 1, scratch->gather_capacity);

    const struct {
        bool used;
        void (*lay_out)(const struct layout *, struct scratch *);
    } blocks[] = {
        {sharding->kda_layers > 0, lay_out_kda},
        {sharding->dsa_layers > 0 || sharding->has_mtp, lay_out_dsa},
        {sharding->moe_layers > 0 || sharding->has_mtp, lay_out_moe},
        {sharding->moe_layers < sharding->shape.layers, lay_out_dense},
        {true, lay_out_head},
    };
    size_t start = arena->used, end = start;
    for (size_t i = 0; i < sizeof blocks / sizeof *blocks; i++) {
        arena->used = start;
        if (blocks[i].used)
            blocks[i].lay_out(&layout, scratch);
        end = larger(end, arena->used);
    }
    arena->used = end;
}
