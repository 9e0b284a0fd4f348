#include "worker/runner/runner.h"

#include "base/alloc.h"
#include "worker/cache/transfers.h"
#include "worker/model/forward.h"

/* Loading stages its pieces in the scratch, which has no other use yet. */
static size_t lay_out_scratch(struct engine *engine, void *memory) {
    struct arena arena = {memory, 0};
    scratch_lay_out(&engine->scratch, &engine->share, engine->device, &arena);
    if (arena.used < LOADER_STAGING_BYTES)
        arena.used = LOADER_STAGING_BYTES;
    step_builder_lay_out(&engine->builder, &engine->share, engine->device, &arena);
    return arena.used;
}

struct status engine_create(struct engine **created, struct device *device,
                            struct weight_source *source, const struct model_shape *shape,
                            const struct assignment *assignment) {
    struct engine *engine = *created = allocate(1, sizeof *engine);
    engine->device = device;
    engine->source = source;
    TRY(share_make(&engine->share, shape, assignment));
    TRY(share_coarsen(&engine->share, source->granule));
    engine->share.predicts =
        assignment->drafts && shape->dsa_heads >= assignment->ranks && has_mtp_layer(source, shape);
    struct loader measure = {.device = device, .source = source};
    TRY(weights_load(&engine->weights, &measure, &engine->share));
    engine->costs = (struct offer){.weight_bytes = measure.arena.used,
                                   .scratch_bytes = lay_out_scratch(engine, NULL),
                                   .slot_bytes = cache_slot_bytes(&engine->share, device),
                                   .page_bytes = cache_page_bytes(&engine->share, device),
                                   .predicts = engine->share.predicts,
                                   .point_bytes = cache_point_bytes(&engine->share, device)};
    return status_ok();
}

void engine_destroy(struct engine *engine) {
    if (!engine)
        return;
    const struct device_ops *ops = engine->device->ops;
    graphs_release(&engine->graphs, engine->device);
    ops->release(engine->device, engine->weight_memory);
    ops->release(engine->device, engine->scratch_memory);
    ops->release(engine->device, engine->state_memory);
    store_free(&engine->store, engine->device);
    step_builder_close(&engine->builder);
    free(engine);
}

static bool same_slices(const struct share *a, const struct share *b) {
    return a->assignment.rank == b->assignment.rank && a->assignment.ranks == b->assignment.ranks &&
           a->assignment.dense == b->assignment.dense && a->predicts == b->predicts;
}

void engine_inherit(struct engine *engine, struct engine *earlier, const struct start *start) {
    engine->snapshots = start->snapshots;
    engine->points = start->points;
    if (!earlier)
        return;
    engine->store = earlier->store;
    engine->store.is_kept = start->keepers >> engine->share.assignment.rank & 1;
    earlier->store = (struct store){0};
    if (earlier->has_weights && same_slices(&engine->share, &earlier->share)) {
        engine->has_weights = true;
        engine->weights = earlier->weights;
        engine->weight_memory = earlier->weight_memory;
        earlier->weight_memory = NULL;
    }
    engine_destroy(earlier);
    /* A store that lacks one of these pages is out of date, and will be sent another's. */
    for (const int32_t *move = start->moves; move < start->moves + 2L * start->move_count;
         move += 2)
        if (move[0] != move[1] && max_i32(move[0], move[1]) < engine->store.size.pages)
            store_copy_page(&engine->store, engine->device, move[0], move[1]);
}

static size_t state_bytes(const struct engine *engine) {
    return (engine->share.assignment.slots + engine->snapshots) * engine->costs.slot_bytes;
}

uint64_t engine_held_bytes(const struct engine *engine) {
    return store_bytes(&engine->store) + (engine->weight_memory ? engine->costs.weight_bytes : 0) +
           (engine->scratch_memory ? engine->costs.scratch_bytes : 0) +
           (engine->state_memory ? state_bytes(engine) : 0);
}

struct status engine_take_memory(struct engine *engine, int32_t pages,
                                 struct transport *transport) {
    struct device *device = engine->device;
    engine->transport = transport;
    TRY(store_fit(&engine->store, device,
                  (struct store_size){pages, engine->points,
                                      engine->share.dsa_layers + engine->share.predicts,
                                      engine->costs.point_bytes}));
    TRY(device->ops->allocate(device, engine->costs.scratch_bytes, &engine->scratch_memory));
    TRY(device->ops->allocate(device, state_bytes(engine), &engine->state_memory));
    lay_out_scratch(engine, engine->scratch_memory);
    cache_lay_out(&engine->cache, &engine->share, device, engine->state_memory, &engine->store);
    return step_builder_open(&engine->builder, &engine->cache, engine->snapshots);
}

struct status engine_load(struct engine *engine, int32_t pages, struct transport *transport,
                          struct load_watcher watcher) {
    struct device *device = engine->device;
    TRY(engine_take_memory(engine, pages, transport));
    if (engine->has_weights)
        return status_ok();
    TRY(device->ops->allocate(device, engine->costs.weight_bytes, &engine->weight_memory));
    struct loader loader = {.device = device,
                            .source = engine->source,
                            .arena = {engine->weight_memory, 0},
                            .device_staging = engine->scratch_memory,
                            .watcher = watcher};
    struct status status = weights_load(&engine->weights, &loader, &engine->share);
    engine->has_weights = !failed(status);
    return status;
}

struct status engine_prepare(struct engine *engine, const struct step_plan *plan) {
    TRY(step_begin(&engine->builder, plan, &engine->step));
    struct pass pass = engine_pass(engine);
    TRY(issue_copies(&pass, &engine->builder, plan));
    return step_build(&engine->builder, plan, &engine->step);
}

struct pass engine_pass(struct engine *engine) {
    return (struct pass){.device = engine->device,
                         .transport = engine->transport,
                         .share = &engine->share,
                         .weights = &engine->weights,
                         .cache = &engine->cache,
                         .scratch = &engine->scratch,
                         .step = &engine->step,
                         .rows = engine->step.batch.rows};
}

struct status engine_issue(struct engine *engine) {
    struct pass pass = engine_pass(engine);
    return pass.rows > 0 ? forward(&pass, &engine->graphs) : status_ok();
}

struct status engine_collect(struct engine *engine, struct step_result *result) {
    TRY(await_device(engine->transport, engine->device));
    return step_settle(&engine->builder, &engine->step, result);
}
