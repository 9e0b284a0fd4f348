/* One rank of the model for one epoch: its memory, and its steps. */
#ifndef WORKER_RUNNER_RUNNER_H
#define WORKER_RUNNER_RUNNER_H

#include "worker/runner/graphs.h"

struct runner {
    struct store store;
    struct device *device;
    struct weight_source *source;
    struct transport *transport;
    struct sharding sharding;
    struct offer costs; /* but for the available memory and the address */
    int32_t snapshots, points;
    bool has_weights;
    void *weight_memory, *scratch_memory, *state_memory;
    struct weights weights;
    struct scratch scratch;
    struct cache cache;
    struct step_builder builder;
    struct step step;
    struct graphs graphs;
};

/* Checks that every weight is there and works out `costs`, reading no weight and taking no device
 * memory. The device and source must outlive the engine. Destroy it whatever the outcome. */
struct status runner_create(struct runner **created, struct device *device,
                            struct weight_source *source, const struct model_shape *shape,
                            const struct assignment *assignment);
void runner_destroy(struct runner *runner);

/* Takes over an earlier epoch's store, and its weights if they are the same slices, and destroys
 * the rest of it. `earlier` may be NULL. Then sets the sizes, and moves the pages, as `start` says.
 */
void runner_inherit(struct runner *runner, struct runner *earlier, const struct start *start);

uint64_t runner_held_bytes(const struct runner *runner);

/* Takes the scratch and cache that `costs` names. The transport must be connected before the first
 * step. */
struct status runner_take_memory(struct runner *runner, int32_t pages, struct transport *transport);

/* The same, and then takes the weights' memory and fills it, unless it has them. */
struct status runner_load(struct runner *runner, int32_t pages, struct transport *transport,
                          struct load_watcher watcher);

/* For issuing the prepared step, or parts of it. */
struct pass runner_pass(struct runner *runner);

/* A step in three parts, so that the middle one can be timed alone. The result's arrays are
 * the engine's until the next step. */
struct status runner_prepare(struct runner *runner, const struct step_plan *plan);
struct status runner_issue(struct runner *runner);
struct status runner_collect(struct runner *runner, struct step_result *result);

#endif
