/* A scheduler between simulated clients and the model worker. Every event is checked against what
 * its client would have had alone. */
#ifndef COORDINATOR_SCHEDULER_TESTING_SIMULATION_H
#define COORDINATOR_SCHEDULER_TESTING_SIMULATION_H

#include "coordinator/scheduler/scheduler.h"
#include "coordinator/scheduler/testing/model_disk.h"
#include "coordinator/scheduler/testing/model_grammar.h"
#include "coordinator/scheduler/testing/model_worker.h"

enum { MAX_CLIENTS = 64 };

struct client {
    struct world *world;
    struct sequence *sequence; /* while it is open */
    struct sequence_spec spec;
    int32_t *prompt; /* the spec's, which is freed when it closes */
    int32_t text[MODEL_CONTEXT], scored, generated, cached;
    int32_t stop_after;      /* tokens, on which it cancels before it takes the next event */
    struct matcher *matcher; /* its own, if the spec has a grammar */
    bool spent, broken, stuck, fatal;
    int64_t first_token_us, last_token_us, longest_gap_us;
};

struct world {
    struct scheduler_config config;
    struct scheduler *scheduler;
    struct model_worker worker;
    struct model_disk disk;
    struct client clients[MAX_CLIENTS];
    int32_t submitted, open;
    struct step_result results[STEPS_IN_FLIGHT];
    int32_t in_flight;
    bool pixels_are_slow; /* They take a few steps to come, if there are steps to run. */
    int64_t now_us;
};

/* Sets the config's costs and tower. */
struct world *world_create(struct scheduler_config config);

/* Gives the worker of a new world a disk. The config must have points. */
void world_add_disk(struct world *world);

/* Checks that no request is open and that nothing has leaked. */
void world_free(struct world *world);

/* The spec's prompt is copied, and its images and owner set. NULL if the queue is full. */
struct client *world_submit(struct world *world, struct sequence_spec spec);
void world_release(struct client *client);

/* Plans a step and runs it, leaving its result to come. NULL if there is none to plan. */
const struct step_plan *world_plan(struct world *world);

/* Delivers the oldest result, if there is one. */
void world_commit(struct world *world);

/* Loses the steps in flight, the slots and the snapshots, and goes on with a pool of `pages`. With
 * a donor, the worker is a newcomer. */
void world_recover(struct world *world, struct inheritance inheritance, int32_t pages);

/* Until the client is closed, or with NULL, until all are and no step is in flight. */
void world_run(struct world *world, const struct client *client);

#endif
