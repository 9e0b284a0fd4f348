#include "worker/runner/split_timing.h"

#include <float.h>
#include <math.h>
#include <sys/param.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "worker/model/blocks.h"

enum { SAMPLES = 2, NOISE_VALUES = 1 << 17 };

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
static struct status fill_with_noise(struct device *device, char *memory, size_t count) {
    size_t item_bytes = dtype_bytes(device->activation_type);
    float *floats = allocate((size_t)2 * NOISE_VALUES, sizeof *floats);
    char *noise = allocate((size_t)2 * NOISE_VALUES, item_bytes);
    for (int32_t i = 0; i < 2 * NOISE_VALUES; i++)
        floats[i] = (float)(int32_t)counted_bits(0, i) * 0x1p-31F;
    dtype_encode(device->activation_type, noise, floats, (size_t)2 * NOISE_VALUES);
    for (size_t done = 0; done < count; done += NOISE_VALUES)
        device->ops->upload(device, memory + done * item_bytes,
                            noise + done / NOISE_VALUES % NOISE_VALUES * item_bytes,
                            MIN(count - done, NOISE_VALUES) * item_bytes);
    struct status status = device_finish(device);
    free(floats);
    free(noise);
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
    trial->runner->builder.sequences[0] = (struct slot_sequence){
        .length = segment.position, .state_position = segment.position / DELTA_CHUNK * DELTA_CHUNK};
    return runner_prepare(trial->runner, &plan);
}

/* Times the indexer if it is not split, or else the exchange alone. Its queries are the noise that
 * lies where the residual streams would. The best sample counts. */
static struct status time_indexer(const struct trial *trial, int32_t rows, int32_t pools,
                                  enum index_split split, float *best_us) {
    struct runner *runner = trial->runner;
    TRY(pretend(trial, rows, pools, split));
    struct pass pass = runner_begin_pass(runner);
    struct dsa_queries queries = {
        tensor_at(runner->scratch.memory, pass.activation_type, rows, pass.shape->q_rank),
        tensor_at(runner->scratch.memory, DTYPE_F32, rows, INDEX_HEADS)};
    struct tensor chosen = choose_pools(&pass, &runner->weights.layers[trial->layer].dsa.indexer,
                                        trial->layer, queries);
    int32_t first_timed = split == INDEX_SPLIT_NONE ? 0 : runner->list.op_count;
    exchange_choices(&pass, chosen);
    TRY(runner_execute(runner, 0));
    TRY(await_device(runner->transport, runner->device));
    *best_us = FLT_MAX;
    for (int32_t sample = 0; sample < SAMPLES; sample++) {
        int64_t start_us = monotonic_us();
        for (int32_t call = 0; call < trial->effort.calls; call++)
            TRY(runner_execute(runner, first_timed));
        TRY(await_device(runner->transport, runner->device));
        *best_us = fminf(*best_us, (float)(monotonic_us() - start_us) / (float)trial->effort.calls);
    }
    return status_ok();
}

static struct status time_split(const struct trial *trial, int32_t rows, enum index_split split,
                                struct split_timing *timing) {
    *timing = (struct split_timing){.near_pools = trial->near_pools, .far_pools = trial->far_pools};
    TRY(time_indexer(trial, rows, trial->far_pools, INDEX_SPLIT_NONE, &timing->far_us));
    TRY(time_indexer(trial, rows, trial->near_pools, INDEX_SPLIT_NONE, &timing->near_us));
    return time_indexer(trial, rows, trial->far_pools, split, &timing->exchange_us);
}

static struct status time_both(const struct trial *trial, int32_t rows, struct ready *timings) {
    struct runner *runner = trial->runner;
    TRY(fill_with_noise(runner->device,
                        (char *)cache_tensor(&runner->cache, trial->layer, INDEX_KEYS).data.offset,
                        (size_t)trial->far_pools * INDEX_DIM));
    TRY(fill_with_noise(runner->device, runner->scratch.memory,
                        (size_t)rows * runner->sharding.shape.q_rank));
    TRY(time_split(trial, rows, INDEX_SPLIT_ROWS, &timings->rows));
    return time_split(trial, 1, INDEX_SPLIT_POOLS, &timings->pools);
}

/* The trial writes over the first pages' tokens and index keys, which a new coordinator may adopt.
 */
static struct status time_and_restore(const struct trial *trial, int32_t rows, int32_t pages,
                                      struct ready *timings) {
    struct device *device = trial->runner->device;
    struct cache *cache = &trial->runner->cache;
    void *keys = (char *)cache_tensor(cache, trial->layer, INDEX_KEYS).data.offset;
    size_t key_bytes = pages * cache->kinds[INDEX_KEYS].unit_bytes;
    void *saved_keys = allocate(key_bytes, 1);
    void *saved_tokens = duplicate(cache->store.tokens, pages, sizeof *cache->store.tokens);
    device->ops->download(device, saved_keys, keys, key_bytes);
    struct status status = time_both(trial, rows, timings);
    if (!failed(status)) {
        memcpy(cache->store.tokens, saved_tokens, pages * sizeof *cache->store.tokens);
        device->ops->upload(device, keys, saved_keys, key_bytes);
        status = device_finish(device);
    }
    free(saved_keys);
    free(saved_tokens);
    return status;
}

struct status time_splits(struct runner *runner, struct ready *timings) {
    const struct sharding *sharding = &runner->sharding;
    struct trial trial = {runner, EFFORTS[runner->device->kind], .near_pools = sharding->k + 1};
    int32_t pools =
        min_i32(sharding->assignment.context / POOL_TOKENS, runner->cache.store.pages * PAGE_POOLS);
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
    struct status status = time_and_restore(&trial, rows, pages, timings);
    runner->builder.sequences[0] = (struct slot_sequence){0};
    free(trial.tokens);
    free(trial.pages);
    return status;
}
