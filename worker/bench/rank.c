#include "worker/bench/rank.h"

#include "base/alloc.h"
#include "worker/bench/absent_ranks.h"
#include "worker/weights/quantising_source.h"
#include "worker/weights/random_source.h"

static struct {
    struct rank_spec spec;
    struct runner *runner, *lender;
    struct absent_ranks absent;
    struct quantising_source source;
    struct bench *bench;
    int32_t lengths[MAX_SLOTS];
} kept;

static struct runner *create(struct rank_spec spec, int32_t layers) {
    struct model_shape shape =
        real_shape(layers, spec.layers == REAL_LAYERS ? REAL_DENSE_LAYERS : 1);
    struct assignment assignment = {
        .rank = spec.reads_prompts && shape.kda_heads % spec.ranks == 0 ? spec.ranks - 1 : 0,
        .ranks = spec.ranks,
        .drafts = spec.reads_prompts || spec.drafts,
        .max_rows = spec.max_rows,
        .slots = spec.streams,
        .context = spec.context,
        .precision = kept.bench->settings.precision,
        .tokens = shape.vocabulary,
        .overlap_rows = max_i32(kept.bench->settings.overlap_from, 0)};
    struct runner *runner = NULL;
    must(runner_create(&runner, &kept.bench->gpu, &kept.source.source, &shape, &assignment));
    bool whole = spec.ranks > 1 && !kept.bench->settings.sliced_attention;
    runner_inherit(runner, NULL, &(struct start){.whole_attention = whole});
    kept.absent.transport.rank = assignment.rank;
    return runner;
}

void drop_rank(void) {
    runner_destroy(kept.runner);
    runner_destroy(kept.lender);
    memset(&kept, 0, sizeof kept);
}

static void load_lender(struct rank_spec spec) {
    spec.max_rows = spec.streams = spec.context = 1;
    spec.reads_prompts = true;
    kept.lender = create(spec, spec.distinct_layers);
    must(runner_take_memory(kept.lender, 1, &kept.absent.transport));
    must(runner_load_weights(kept.lender, (struct load_watcher){0}));
}

static void fill_pages(struct device *gpu, const struct cache *cache) {
    for (int32_t i = 0; i < cache->array_count; i++) {
        const struct cache_array *array = &cache->arrays[i];
        const struct cache_descriptor *descriptor = &cache->kinds[array->kind];
        if (!descriptor->paged)
            continue;
        void *memory = cache->store.arrays[array->store_index];
        size_t pages = cache->store.pages;
        if (array->kind == FP8_LATENTS)
            fill_latents(gpu, memory, pages * PAGE_TOKENS, 3);
        else
            fill_normal(gpu, memory, NOISE_BF16, pages * descriptor->unit_bytes / 2, 3);
    }
}

struct runner *bench_rank(struct bench *bench, struct rank_spec spec) {
    if (bench->settings.distinct_layers > 0)
        spec.distinct_layers = min_i32(spec.distinct_layers, bench->settings.distinct_layers);
    if (spec.ranks != kept.spec.ranks || spec.layers != kept.spec.layers ||
        spec.distinct_layers != kept.spec.distinct_layers) {
        drop_rank();
        kept.bench = bench;
        kept.absent = absent_ranks(&bench->settings, &bench->gpu, spec.ranks);
        quantising_source_open(&kept.source, random_source(), bench->settings.precision.dense);
        load_lender(spec);
    }
    kept.spec = spec;
    runner_destroy(kept.runner);
    memset(kept.lengths, 0, sizeof kept.lengths);
    struct runner *runner = kept.runner = create(spec, spec.layers);
    int32_t pages =
        spec.streams * ceil_div(spec.filled > 0 ? spec.filled : spec.context, PAGE_TOKENS);
    must(runner_take_memory(runner, pages, &kept.absent.transport));
    runner->weights = kept.lender->weights;
    for (int32_t i = spec.distinct_layers; i < spec.layers; i++)
        runner->weights.layers[i] = runner->weights.layers[i - 4];
    fill_normal(&bench->gpu, runner->cache.slots, NOISE_BF16,
                spec.streams * runner->costs.slot_bytes / 2, 3);
    fill_pages(&bench->gpu, &runner->cache);
    if (runner->sharding.has_mtp)
        fill_normal(&bench->gpu, runner->builder.memory.kept_states, NOISE_BF16,
                    (size_t)spec.streams * KEPT_STATES * runner->sharding.shape.hidden, 3);
    return runner;
}

static void add_segment(struct step_plan *plan, const struct sharding *sharding, int32_t slot,
                        struct step_spec spec) {
    int32_t position = kept.lengths[slot], end = kept.lengths[slot] += spec.rows;
    int32_t pages = ceil_div(position, PAGE_TOKENS), new_pages = ceil_div(end, PAGE_TOKENS) - pages;
    plan->segments[plan->segment_count++] = (struct segment){.slot = slot,
                                                             .position = position,
                                                             .rows = spec.rows,
                                                             .new_pages = new_pages,
                                                             .output_rows = spec.output_rows,
                                                             .last_target = TOKEN_SAMPLED,
                                                             .settled = spec.settled,
                                                             .mtp_drafts = spec.mtp_drafts,
                                                             .sampling = spec.sampling};
    for (int32_t i = 0; i < new_pages; i++)
        plan->pages[plan->page_count++] = (pages + i) * sharding->assignment.slots + slot;
    for (int32_t at = position; at < end; at++)
        plan->tokens[plan->token_count++] =
            (int32_t)(counted_bits(slot, at) % sharding->shape.vocabulary);
}

static void prepare_slots(struct runner *runner, struct slice slots, struct step_spec spec) {
    static struct segment segments[MAX_SLOTS];
    static int32_t tokens[MAX_STEP_ROWS], pages[MAX_STEP_ROWS];
    struct step_plan plan = {.segments = segments, .tokens = tokens, .pages = pages};
    for (int32_t slot = slots.first; slot < slots.first + slots.count; slot++)
        add_segment(&plan, &runner->sharding, slot, spec);
    int32_t ranks = runner->sharding.assignment.ranks;
    int32_t parallel_from = kept.bench->settings.sequence_parallel_from;
    plan.sequence_parallel =
        ranks > 1 && parallel_from > 0 && plan.token_count >= parallel_from && spec.is_prompt;
    if (spec.is_prompt && ranks > 1 &&
        !(plan.sequence_parallel && runner->sharding.whole_attention)) {
        plan.index_split = INDEX_SPLIT_ROWS;
        for (int32_t rank = 0; rank <= MAX_RANKS; rank++)
            plan.row_bounds[rank] = plan.token_count * min_i32(rank, ranks) / ranks;
    }
    must(runner_prepare(runner, &plan));
    must(device_finish(runner->device));
}

void prepare_step(struct runner *runner, struct step_spec spec) {
    for (int32_t slot = 0; slot < spec.streams; slot++)
        while (kept.lengths[slot] < spec.position)
            prepare_slots(
                runner, (struct slice){slot, 1},
                (struct step_spec){
                    .rows = min_i32(spec.position - kept.lengths[slot], kept.spec.max_rows),
                    .settled = spec.mtp_drafts > 0 ? spec.position - 1 : ALL_SETTLED});
    prepare_slots(runner, (struct slice){0, spec.streams}, spec);
}
