#include "worker/runner/runner.h"

#include <sys/param.h>

#include "base/alloc.h"
#include "worker/cache/transfers.h"
#include "worker/model/forward.h"

struct pass runner_begin_pass(struct runner *runner) {
    const struct sharding *sharding = &runner->sharding;
    op_list_clear(&runner->list, sharding->assignment.rank, sharding->assignment.ranks);
    return (struct pass){&runner->list,
                         sharding,
                         &sharding->shape,
                         &runner->weights,
                         &runner->cache,
                         &runner->step,
                         runner->device->activation_type};
}

/* Between steps the scratch is idle, so the loader and cache transfers stage their data in it. They
 * need the same room on every rank, which is as much as the residual streams take anyway. */
static size_t staging_bytes(const struct runner *runner) {
    size_t row_bytes =
        dtype_bytes(runner->device->activation_type) * MHC_STREAMS * runner->sharding.shape.hidden;
    return MAX(runner->sharding.assignment.max_rows * row_bytes, LOADER_STAGING_BYTES);
}

/* Sizes the scratch by making, but not running, the passes of the largest steps, with either
 * layout of attention. */
static void plan_scratch(struct runner *runner) {
    void (*const passes[])(struct pass *) = {draft_tokens, forward};
    for (int32_t number = 0; step_largest(&runner->builder, number, &runner->step); number++) {
        for (int32_t whole = 0; whole <= (runner->step.owned != NULL); whole++) {
            runner->sharding.whole_attention = whole;
            for (size_t i = 0; i < sizeof passes / sizeof *passes; i++) {
                struct pass pass = runner_begin_pass(runner);
                passes[i](&pass);
                op_list_place(&runner->list, &runner->scratch);
            }
        }
    }
}

static size_t lay_out_scratch(struct runner *runner) {
    struct arena arena = {runner->scratch.memory, 0};
    arena_take(&arena, 1, MAX(scratch_bytes(&runner->scratch), staging_bytes(runner)));
    step_builder_lay_out(&runner->builder, &arena);
    tower_lay_out(&runner->tower, &arena);
    return arena.used;
}

static void list_tower_work(struct runner *runner) {
    struct pass pass = runner_begin_pass(runner);
    encode_image(&pass, &runner->tower.image);
}

/* The tower works in the steps' regions of the scratch. Gives the bytes that it adds to it all. */
static size_t plan_tower_scratch(struct runner *runner) {
    if (!runner->sharding.has_vision)
        return 0;
    struct arena lasting = {0};
    tower_lay_out(&runner->tower, &lasting);
    size_t without = lay_out_scratch(runner) - lasting.used;
    tower_plan_largest(&runner->tower);
    list_tower_work(runner);
    op_list_place(&runner->list, &runner->scratch);
    return lay_out_scratch(runner) - without;
}

struct status runner_create(struct runner **created, struct device *device,
                            struct weight_source *source, const struct model_shape *shape,
                            const struct assignment *assignment) {
    struct runner *runner = *created = allocate(1, sizeof *runner);
    runner->device = runner->builder.device = device;
    runner->builder.sharding = &runner->sharding;
    runner->tower = (struct tower){.sharding = &runner->sharding, .device = device};
    runner->source = source;
    TRY(sharding_make(&runner->sharding, shape, assignment));
    TRY(sharding_coarsen(&runner->sharding, source->granule));
    runner->sharding.has_mtp =
        assignment->drafts && shape->dsa_heads >= assignment->ranks && has_mtp_layer(source, shape);
    runner->sharding.whole_attention = assignment->ranks > 1;
    size_t vision_bytes = tower_admit(&runner->sharding, device, source);
    struct loader measure = {.device = device, .source = source};
    TRY(weights_load(&runner->weights, &measure, &runner->sharding));
    cache_describe(&runner->cache, &runner->sharding, device->activation_type);
    plan_scratch(runner);
    vision_bytes += plan_tower_scratch(runner);
    runner->sharding.whole_attention = false;
    runner->costs = (struct offer){.weight_bytes = measure.arena.used - measure.whole_bytes,
                                   .whole_attention_bytes = measure.whole_bytes,
                                   .scratch_bytes = lay_out_scratch(runner),
                                   .slot_bytes = runner->cache.slot_bytes,
                                   .page_bytes = runner->cache.page_bytes,
                                   .has_mtp = runner->sharding.has_mtp,
                                   .has_vision = runner->sharding.has_vision,
                                   .vision_bytes = vision_bytes,
                                   .point_bytes = runner->cache.store_layout.point_bytes};
    return status_ok();
}

void runner_destroy(struct runner *runner) {
    if (!runner)
        return;
    const struct device_ops *ops = runner->device->ops;
    graphs_release(&runner->graphs, runner->device);
    ops->release(runner->device, runner->weight_memory);
    ops->release(runner->device, runner->scratch.memory);
    ops->release(runner->device, runner->cache.slots);
    store_free(&runner->cache.store, runner->device);
    step_builder_close(&runner->builder);
    op_list_free(&runner->list);
    free(runner->schedule.launches);
    free(runner);
}

void runner_detach(struct runner *runner) {
    runner->source = NULL;
    runner->transport = NULL;
}

static bool same_shards(const struct sharding *a, const struct sharding *b) {
    return a->assignment.rank == b->assignment.rank && a->assignment.ranks == b->assignment.ranks &&
           a->assignment.precision.dense == b->assignment.precision.dense &&
           a->assignment.precision.activations == b->assignment.precision.activations &&
           a->has_mtp == b->has_mtp && a->whole_attention == b->whole_attention &&
           image_embedding_rows(a) == image_embedding_rows(b);
}

void runner_inherit(struct runner *runner, struct runner *earlier, const struct start *start) {
    struct store *store = &runner->cache.store;
    runner->snapshots = start->snapshots;
    runner->points = start->points;
    runner->sharding.whole_attention = start->whole_attention;
    if (start->whole_attention)
        runner->costs.weight_bytes += runner->costs.whole_attention_bytes;
    if (!earlier)
        return;
    *store = earlier->cache.store;
    store->is_kept = start->keepers >> runner->sharding.assignment.rank & 1;
    earlier->cache.store = (struct store){0};
    if (earlier->has_weights && same_shards(&runner->sharding, &earlier->sharding)) {
        runner->has_weights = true;
        runner->weights = earlier->weights;
        runner->weight_memory = earlier->weight_memory;
        earlier->weight_memory = NULL;
    }
    runner_destroy(earlier);
    /* A store that lacks one of these pages is out of date, and will be sent another's. */
    for (const int32_t *move = start->moves; move < start->moves + 2L * start->move_count;
         move += 2)
        if (move[0] != move[1] && max_i32(move[0], move[1]) < store->pages)
            store_copy_page(store, runner->device, move[0], move[1]);
}

static size_t state_bytes(const struct runner *runner) {
    return (runner->cache.slot_count + runner->snapshots) * runner->cache.slot_bytes;
}

uint64_t runner_held_bytes(const struct runner *runner) {
    return store_bytes(&runner->cache.store) +
           (runner->weight_memory ? runner->costs.weight_bytes : 0) +
           (runner->scratch.memory ? runner->costs.scratch_bytes : 0) +
           (runner->cache.slots ? state_bytes(runner) : 0);
}

struct status runner_take_memory(struct runner *runner, int32_t pages,
                                 struct transport *transport) {
    struct device *device = runner->device;
    struct cache *cache = &runner->cache;
    runner->transport = transport;
    TRY(store_fit(&cache->store, device, &cache->store_layout, pages, runner->points));
    TRY(device->ops->allocate(device, runner->costs.scratch_bytes,
                              (void **)&runner->scratch.memory));
    TRY(device->ops->allocate(device, state_bytes(runner), (void **)&cache->slots));
    lay_out_scratch(runner);
    return step_builder_open(&runner->builder, &cache->store, runner->snapshots);
}

struct status runner_load_weights(struct runner *runner, struct load_watcher watcher) {
    struct device *device = runner->device;
    if (runner->has_weights)
        return status_ok();
    TRY(device->ops->allocate(device, runner->costs.weight_bytes, &runner->weight_memory));
    struct loader loader = {.device = device,
                            .source = runner->source,
                            .arena = {runner->weight_memory, 0},
                            .device_staging = runner->scratch.memory,
                            .watcher = watcher};
    struct status status = weights_load(&runner->weights, &loader, &runner->sharding);
    runner->has_weights = !failed(status);
    return status;
}

struct status runner_prepare(struct runner *runner, const struct step_plan *plan) {
    TRY(step_begin(&runner->builder, plan, &runner->step));
    TRY(tower_prepare(&runner->tower, &plan->tower, runner->step.device.digests));
    struct broadcast broadcast = {runner->device, runner->transport, runner->scratch.memory,
                                  staging_bytes(runner),
                                  .digest = &runner->step.device.digests->gathered};
    for (int32_t i = 0; i < plan->cache_op_count && !failed(broadcast.status); i++) {
        step_note_cache_op(&runner->builder, plan->cache_ops[i]);
        cache_transfer(&runner->cache, &broadcast, plan->cache_ops[i]);
    }
    broadcast_flush(&broadcast);
    TRY(broadcast.status);
    return step_build(&runner->builder, plan, &runner->step);
}

struct status runner_execute(struct runner *runner, int32_t first_op) {
    op_list_place(&runner->list, &runner->scratch);
    schedule_begin(&runner->schedule, &runner->list, first_op);
    /* A decode step's time is that of reading its weights, so memory should not rest meanwhile. */
    bool prefetches = runner->transport->is_remote && is_decode_step(&runner->step);
    struct executor executor = {runner->device, runner->transport, prefetches && !runner->profiler,
                                is_decode_step(&runner->step), runner->profiler};
    return execute(&executor, &runner->schedule);
}

struct status runner_issue_pass(struct runner *runner, void (*make)(struct pass *)) {
    struct pass pass = runner_begin_pass(runner);
    make(&pass);
    return runner_execute(runner, 0);
}

static struct status record_graph(struct runner *runner, void (*make)(struct pass *),
                                  struct pass_graph *entry) {
    /* An abort waits for a recording that has begun, so this check must follow the beginning. */
    runner->device->ops->begin_graph(runner->device);
    struct status status = check_wanted(runner->transport);
    if (!failed(status))
        status = runner_issue_pass(runner, make);
    entry->graph = runner->device->ops->end_graph(runner->device);
    for (int32_t i = 0; i < runner->schedule.count; i++)
        entry->gathers += op_is_collective(runner->schedule.launches[i].op);
    runner->recordings++;
    return status;
}

static struct status issue_or_replay(struct runner *runner, void (*make)(struct pass *),
                                     struct pass_shape shape) {
    struct device *device = runner->device;
    if (!device->ops->begin_graph || !has_graph_shape(&runner->step) || runner->profiler)
        return runner_issue_pass(runner, make);
    /* The first pass of a shape lets NCCL connect, which it should not do while recording. */
    struct pass_graph *entry = graphs_find(&runner->graphs, device, shape);
    if (entry->uses == 1)
        return runner_issue_pass(runner, make);
    if (!entry->graph)
        TRY(record_graph(runner, make, entry));
    device->ops->replay_graph(device, entry->graph);
    if (runner->transport->replayed)
        runner->transport->replayed(runner->transport, entry->gathers);
    return status_ok();
}

struct status runner_issue(struct runner *runner) {
    const struct step *step = &runner->step;
    runner->recordings = 0;
    if (runner->tower.image.work.pieces > 0) {
        list_tower_work(runner);
        TRY(runner_execute(runner, 0));
    }
    if (step->batch.rows == 0)
        return status_ok();
    if (step->level_count > 0)
        TRY(issue_or_replay(runner, draft_tokens, drafts_shape(step)));
    return issue_or_replay(runner, forward, trunk_shape(step));
}

struct status runner_collect(struct runner *runner, struct step_result *result) {
    TRY(await_device(runner->transport, runner->device));
    TRY(step_settle(&runner->builder, &runner->step, result));
    result->recordings = runner->recordings;
    result->overlapped = runner->step.microbatches > 1;
    return status_ok();
}
