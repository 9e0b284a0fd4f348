#include "worker/runner/runner.h"

#include "base/alloc.h"
#include "worker/cache/transfers.h"
#include "worker/model/forward.h"

/* Loading stages its pieces in the scratch, which has no other use yet. */
static size_t lay_out_scratch(struct runner *runner, void *memory) {
    struct arena arena = {memory, 0};
    scratch_lay_out(&runner->scratch, &runner->sharding, runner->device, &arena);
    if (arena.used < LOADER_STAGING_BYTES)
        arena.used = LOADER_STAGING_BYTES;
    step_builder_lay_out(&runner->builder, &runner->sharding, runner->device, &arena);
    return arena.used;
}

struct status runner_create(struct runner **created, struct device *device,
                            struct weight_source *source, const struct model_shape *shape,
                            const struct assignment *assignment) {
    struct runner *runner = *created = allocate(1, sizeof *runner);
    runner->device = device;
    runner->source = source;
    TRY(sharding_make(&runner->sharding, shape, assignment));
    TRY(sharding_coarsen(&runner->sharding, source->granule));
    runner->sharding.has_mtp =
        assignment->drafts && shape->dsa_heads >= assignment->ranks && has_mtp_layer(source, shape);
    struct loader measure = {.device = device, .source = source};
    TRY(weights_load(&runner->weights, &measure, &runner->sharding));
    runner->costs = (struct offer){.weight_bytes = measure.arena.used,
                                   .scratch_bytes = lay_out_scratch(runner, NULL),
                                   .slot_bytes = cache_slot_bytes(&runner->sharding, device),
                                   .page_bytes = cache_page_bytes(&runner->sharding, device),
                                   .has_mtp = runner->sharding.has_mtp,
                                   .point_bytes = cache_point_bytes(&runner->sharding, device)};
    return status_ok();
}

void runner_destroy(struct runner *runner) {
    if (!runner)
        return;
    const struct device_ops *ops = runner->device->ops;
    graphs_release(&runner->graphs, runner->device);
    ops->release(runner->device, runner->weight_memory);
    ops->release(runner->device, runner->scratch_memory);
    ops->release(runner->device, runner->state_memory);
    store_free(&runner->store, runner->device);
    step_builder_close(&runner->builder);
    free(runner);
}

static bool same_slices(const struct sharding *a, const struct sharding *b) {
    return a->assignment.rank == b->assignment.rank && a->assignment.ranks == b->assignment.ranks &&
           a->assignment.dense == b->assignment.dense && a->has_mtp == b->has_mtp;
}

void runner_inherit(struct runner *runner, struct runner *earlier, const struct start *start) {
    runner->snapshots = start->snapshots;
    runner->points = start->points;
    if (!earlier)
        return;
    runner->store = earlier->store;
    runner->store.is_kept = start->keepers >> runner->sharding.assignment.rank & 1;
    earlier->store = (struct store){0};
    if (earlier->has_weights && same_slices(&runner->sharding, &earlier->sharding)) {
        runner->has_weights = true;
        runner->weights = earlier->weights;
        runner->weight_memory = earlier->weight_memory;
        earlier->weight_memory = NULL;
    }
    runner_destroy(earlier);
    /* A store that lacks one of these pages is out of date, and will be sent another's. */
    for (const int32_t *move = start->moves; move < start->moves + 2L * start->move_count;
         move += 2)
        if (move[0] != move[1] && max_i32(move[0], move[1]) < runner->store.size.pages)
            store_copy_page(&runner->store, runner->device, move[0], move[1]);
}

static size_t state_bytes(const struct runner *runner) {
    return (runner->sharding.assignment.slots + runner->snapshots) * runner->costs.slot_bytes;
}

uint64_t runner_held_bytes(const struct runner *runner) {
    return store_bytes(&runner->store) + (runner->weight_memory ? runner->costs.weight_bytes : 0) +
           (runner->scratch_memory ? runner->costs.scratch_bytes : 0) +
           (runner->state_memory ? state_bytes(runner) : 0);
}

struct status runner_take_memory(struct runner *runner, int32_t pages,
                                 struct transport *transport) {
    struct device *device = runner->device;
    runner->transport = transport;
    TRY(store_fit(&runner->store, device,
                  (struct store_size){pages, runner->points,
                                      runner->sharding.dsa_layers + runner->sharding.has_mtp,
                                      runner->costs.point_bytes}));
    TRY(device->ops->allocate(device, runner->costs.scratch_bytes, &runner->scratch_memory));
    TRY(device->ops->allocate(device, state_bytes(runner), &runner->state_memory));
    lay_out_scratch(runner, runner->scratch_memory);
    cache_lay_out(&runner->cache, &runner->sharding, device, runner->state_memory, &runner->store);
    return step_builder_open(&runner->builder, &runner->cache, runner->snapshots);
}

struct status runner_load(struct runner *runner, int32_t pages, struct transport *transport,
                          struct load_watcher watcher) {
    struct device *device = runner->device;
    TRY(runner_take_memory(runner, pages, transport));
    if (runner->has_weights)
        return status_ok();
    TRY(device->ops->allocate(device, runner->costs.weight_bytes, &runner->weight_memory));
    struct loader loader = {.device = device,
                            .source = runner->source,
                            .arena = {runner->weight_memory, 0},
                            .device_staging = runner->scratch_memory,
                            .watcher = watcher};
    struct status status = weights_load(&runner->weights, &loader, &runner->sharding);
    runner->has_weights = !failed(status);
    return status;
}

struct status runner_prepare(struct runner *runner, const struct step_plan *plan) {
    TRY(step_begin(&runner->builder, plan, &runner->step));
    struct pass pass = runner_pass(runner);
    TRY(issue_copies(&pass, &runner->builder, plan));
    return step_build(&runner->builder, plan, &runner->step);
}

struct pass runner_pass(struct runner *runner) {
    return (struct pass){.device = runner->device,
                         .transport = runner->transport,
                         .sharding = &runner->sharding,
                         .weights = &runner->weights,
                         .cache = &runner->cache,
                         .scratch = &runner->scratch,
                         .step = &runner->step,
                         .rows = runner->step.batch.rows};
}

struct status runner_issue(struct runner *runner) {
    struct pass pass = runner_pass(runner);
    return pass.rows > 0 ? forward(&pass, &runner->graphs) : status_ok();
}

struct status runner_collect(struct runner *runner, struct step_result *result) {
    TRY(await_device(runner->transport, runner->device));
    return step_settle(&runner->builder, &runner->step, result);
}
