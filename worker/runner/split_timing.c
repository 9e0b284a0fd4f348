#include "worker/runner/split_timing.h"

#include <float.h>
#include <math.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "worker/model/indexer.h"

enum { SAMPLES = 3, NOISE_VALUES = 1 << 17 };

/* Enough work to stand clear of the clock's noise, and little enough not to delay the start. */
static const struct effort {
    int32_t chunk_rows, extra_pools, calls;
} EFFORTS[] = {[DEVICE_CPU] = {16, 512, 1}, [DEVICE_CUDA] = {1024, 65536, 8}};

struct trial {
    struct runner *runner;
    struct effort effort;
    int32_t layer, near_pools, far_pools;
    int32_t *tokens, *pages;
};

/* Equal scores would send the select down its slowest path, so no two stretches are alike. */
static struct status fill_with_noise(const struct trial *trial, int32_t rows) {
    struct runner *runner = trial->runner;
    struct device *device = runner->device;
    size_t count = (size_t)2 * NOISE_VALUES;
    float *floats = allocate(count, sizeof *floats);
    void *elements = allocate(count, dtype_bytes(device->activation_type));
    for (size_t i = 0; i < count; i++)
        floats[i] = (float)(int32_t)counted_bits(0, i) * 0x1p-31F;
    dtype_encode(device->activation_type, elements, floats, count);
    const struct {
        void *memory;
        const void *noise;
        size_t count, item_bytes;
    } targets[] = {
        {runner->cache.layers[trial->layer].pools, elements, (size_t)trial->far_pools * INDEX_DIM,
         dtype_bytes(device->activation_type)},
        {runner->scratch.dsa.low_queries, elements, (size_t)rows * runner->sharding.shape.q_rank,
         dtype_bytes(device->activation_type)},
        {runner->scratch.dsa.head_weights, floats, (size_t)rows * INDEX_HEADS, sizeof(float)},
    };
    for (size_t i = 0; i < sizeof targets / sizeof *targets; i++) {
        size_t item_bytes = targets[i].item_bytes;
        for (size_t done = 0; done < targets[i].count; done += NOISE_VALUES) {
            size_t left = targets[i].count - done, shift = done / NOISE_VALUES % NOISE_VALUES;
            device->ops->upload(device, (char *)targets[i].memory + done * item_bytes,
                                (const char *)targets[i].noise + shift * item_bytes,
                                (left < NOISE_VALUES ? left : NOISE_VALUES) * item_bytes);
        }
    }
    struct status status = device_finish(device);
    free(floats);
    free(elements);
    return status;
}

/* Prepares the last `rows` rows of a sequence with this many pools. */
static struct status pretend(const struct trial *trial, int32_t rows, int32_t pools,
                             enum index_split split) {
    struct segment segment = {.position = pools * POOL_TOKENS - rows,
                              .rows = rows,
                              .new_pages = ceil_div(pools, PAGE_POOLS)};
    struct step_plan plan = {.segment_count = 1,
                             .token_count = rows,
                             .page_count = segment.new_pages,
                             .segments = &segment,
                             .tokens = trial->tokens,
                             .pages = trial->pages,
                             .index_split = split};
    int32_t ranks = trial->runner->sharding.assignment.ranks;
    for (int32_t rank = 0; rank < ranks; rank++)
        plan.row_bounds[rank + 1] = plan.row_bounds[rank] + slice_of(rows, 1, ranks, rank).count;
    trial->runner->builder.sequences[0] = (struct sequence){
        .length = segment.position, .state_position = segment.position / DELTA_CHUNK * DELTA_CHUNK};
    return runner_prepare(trial->runner, &plan);
}

/* Of the indexer if it is not split, else of the exchange alone. The best sample counts: the first
 * also waits for the other ranks, and for the device to wake. */
static struct status time_part(const struct trial *trial, int32_t rows, int32_t pools,
                               enum index_split split, float *best_us) {
    struct runner *runner = trial->runner;
    TRY(pretend(trial, rows, pools, split));
    struct pass pass = runner_pass(runner);
    *best_us = FLT_MAX;
    for (int32_t sample = 0; sample < SAMPLES; sample++) {
        int64_t start_us = monotonic_us();
        for (int32_t call = 0; call < trial->effort.calls; call++) {
            if (split == INDEX_SPLIT_NONE)
                pick_pools(&pass, &runner->weights.layers[trial->layer].dsa.indexer,
                           &runner->cache.layers[trial->layer]);
            else
                exchange_choices(&pass);
        }
        TRY(pass.status);
        TRY(await_device(runner->transport, runner->device));
        *best_us = fminf(*best_us, (float)(monotonic_us() - start_us) / (float)trial->effort.calls);
    }
    return status_ok();
}

static struct status time_split(const struct trial *trial, int32_t rows, enum index_split split,
                                struct split_timing *timing) {
    *timing = (struct split_timing){.near_pools = trial->near_pools, .far_pools = trial->far_pools};
    TRY(time_part(trial, rows, trial->far_pools, INDEX_SPLIT_NONE, &timing->far_us));
    TRY(time_part(trial, rows, trial->near_pools, INDEX_SPLIT_NONE, &timing->near_us));
    if (split == INDEX_SPLIT_POOLS) { /* leaves real candidates for the merge */
        TRY(pretend(trial, rows, trial->far_pools, split));
        struct pass pass = runner_pass(trial->runner);
        pick_pools(&pass, &pass.weights->layers[trial->layer].dsa.indexer,
                   &pass.cache->layers[trial->layer]);
        TRY(pass.status);
        TRY(await_device(pass.transport, pass.device));
    }
    return time_part(trial, rows, trial->far_pools, split, &timing->exchange_us);
}

static struct status time_both(const struct trial *trial, int32_t rows, struct ready *timings) {
    TRY(fill_with_noise(trial, rows));
    TRY(time_split(trial, rows, INDEX_SPLIT_ROWS, &timings->rows));
    return time_split(trial, 1, INDEX_SPLIT_POOLS, &timings->pools);
}

struct status time_splits(struct runner *runner, struct ready *timings) {
    const struct sharding *sharding = &runner->sharding;
    struct trial trial = {runner, EFFORTS[runner->device->kind], .near_pools = sharding->k + 1};
    int32_t pools =
        min_i32(sharding->assignment.context / POOL_TOKENS, runner->builder.pages * PAGE_POOLS);
    trial.far_pools = min_i32(pools, trial.near_pools + trial.effort.extra_pools);
    while (trial.layer < sharding->shape.layers &&
           sharding->shape.attention[trial.layer] != ATTENTION_DSA)
        trial.layer++;
    if (trial.layer == sharding->shape.layers || trial.far_pools <= trial.near_pools)
        return status_ok();

    int32_t rows = min_i32(min_i32(trial.effort.chunk_rows, sharding->assignment.max_rows),
                           sharding->shape.index_topk);
    int32_t pages = ceil_div(trial.far_pools, PAGE_POOLS);
    trial.tokens = allocate(rows, sizeof *trial.tokens);
    trial.pages = allocate(pages, sizeof *trial.pages);
    for (int32_t page = 0; page < pages; page++)
        trial.pages[page] = page;
    struct status status = time_both(&trial, rows, timings);
    runner->builder.sequences[0] = (struct sequence){0};
    free(trial.tokens);
    free(trial.pages);
    return status;
}
