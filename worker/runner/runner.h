/* The runner is one rank of the model for one epoch. It owns the rank's memory, and runs steps. */
#ifndef WORKER_RUNNER_RUNNER_H
#define WORKER_RUNNER_RUNNER_H

#include "worker/runner/executor.h"
#include "worker/runner/graphs.h"
#include "worker/runner/pass.h"
#include "worker/runner/step_builder.h"
#include "worker/runner/tower.h"

struct runner {
    struct cache cache;
    struct device *device;
    struct weight_source *source;
    struct transport *transport;
    struct sharding sharding;
    struct offer costs; /* These leave out the available memory and the address. */
    int32_t snapshots, points;
    bool has_weights;
    void *weight_memory;
    struct weights weights;
    struct scratch scratch; /* The step builder's device memory follows its regions. */
    struct step_builder builder;
    struct tower tower;
    struct step step;
    struct op_list list;
    struct schedule schedule;
    struct graphs graphs;
    int32_t recordings; /* The last step recorded this many graphs. */
    /* While the owner sets this, passes are timed launch by launch, with no graph or prefetch. */
    struct profiler *profiler;
};

/* Checks that every weight is there and works out `costs`, reading no weight and taking no device
 * memory. The device must outlive the runner, and so must the source unless it is
 * detached. Destroy it whatever the outcome. */
struct status runner_create(struct runner **created, struct device *device,
                            struct weight_source *source, const struct model_shape *shape,
                            const struct assignment *assignment);
void runner_destroy(struct runner *runner);

/* Forgets the source and the transport, which end with their epoch. The runner then runs no step,
 * and only keeps its memory for the next one to inherit. */
void runner_detach(struct runner *runner);

/* Takes over an earlier epoch's store, and its weights if they are the same shards, and destroys
 * the rest of it. `earlier` may be NULL. Then sets the sizes and attention's layout, and moves the
 * pages, as `start` says.
 */
void runner_inherit(struct runner *runner, struct runner *earlier, const struct start *start);

uint64_t runner_held_bytes(const struct runner *runner);

/* Takes the scratch and cache that `costs` names. The transport must be connected before the first
 * step. */
struct status runner_take_memory(struct runner *runner, int32_t pages, struct transport *transport);

/* Takes the weights' memory and fills it, unless the runner has inherited them. */
struct status runner_load_weights(struct runner *runner, struct load_watcher watcher);

/* A step has three phases. The first carries out the plan's cache operations and uploads its rows,
 * the second issues the vision tower's work and the forward pass, and the third waits for the
 * result, whose arrays are the runner's until the next step. */
struct status runner_prepare(struct runner *runner, const struct step_plan *plan);
struct status runner_issue(struct runner *runner);
struct status runner_collect(struct runner *runner, struct step_result *result);

/* Empties the operation list, and gives a pass over the prepared step that appends to it. */
struct pass runner_begin_pass(struct runner *runner);

/* Places and schedules the list, and issues its operations from number `first_op` on. */
struct status runner_execute(struct runner *runner, int32_t first_op);

/* Makes a pass over the prepared step, and issues all of it without a graph. */
struct status runner_issue_pass(struct runner *runner, void (*make)(struct pass *));

#endif
