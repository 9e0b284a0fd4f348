#include "worker/model/engine.h"

#include "proto/alloc.h"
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
    engine->share.predicts =
        assignment->drafts && shape->dsa_heads >= assignment->ranks && has_mtp_layer(source, shape);
    struct loader measure = {.device = device, .source = source};
    TRY(weights_load(&engine->weights, &measure, &engine->share));
    engine->costs = (struct offer){.weight_bytes = measure.arena.used,
                                   .scratch_bytes = lay_out_scratch(engine, NULL),
                                   .slot_bytes = cache_slot_bytes(&engine->share, device),
                                   .page_bytes = cache_page_bytes(&engine->share, device),
                                   .predicts = engine->share.predicts};
    return status_ok();
}

void engine_destroy(struct engine *engine) {
    if (!engine)
        return;
    const struct device_ops *ops = engine->device->ops;
    ops->release(engine->device, engine->weight_memory);
    ops->release(engine->device, engine->scratch_memory);
    ops->release(engine->device, engine->cache_memory);
    step_builder_close(&engine->builder);
    free(engine);
}

struct status engine_take_memory(struct engine *engine, int32_t pages,
                                 struct transport *transport) {
    struct device *device = engine->device;
    const struct offer *costs = &engine->costs;
    engine->transport = transport;
    TRY(device->ops->allocate(device, costs->scratch_bytes, &engine->scratch_memory));
    TRY(device->ops->allocate(device,
                              (engine->share.assignment.slots + engine->snapshots) *
                                      costs->slot_bytes +
                                  pages * costs->page_bytes,
                              &engine->cache_memory));
    lay_out_scratch(engine, engine->scratch_memory);
    cache_lay_out(&engine->cache, &engine->share, device, engine->cache_memory, engine->snapshots,
                  pages);
    return step_builder_open(&engine->builder, &engine->cache, engine->snapshots, pages);
}

struct status engine_load(struct engine *engine, int32_t pages, struct transport *transport,
                          struct load_watcher watcher) {
    struct device *device = engine->device;
    TRY(engine_take_memory(engine, pages, transport));
    TRY(device->ops->allocate(device, engine->costs.weight_bytes, &engine->weight_memory));
    struct loader loader = {.device = device,
                            .source = engine->source,
                            .arena = {engine->weight_memory, 0},
                            .device_staging = engine->scratch_memory,
                            .watcher = watcher};
    TRY(device->ops->allocate_host(device, LOADER_STAGING_BYTES, &loader.host_staging));
    struct status status = weights_load(&engine->weights, &loader, &engine->share);
    device->ops->release_host(device, loader.host_staging);
    return status;
}

struct status engine_prepare(struct engine *engine, const struct step_plan *plan) {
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
    return forward(&pass);
}

struct status engine_collect(struct engine *engine, struct step_result *result) {
    TRY(await_device(engine->transport, engine->device));
    return step_settle(&engine->builder, &engine->step, result);
}
