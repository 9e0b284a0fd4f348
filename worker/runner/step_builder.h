/* Turns the coordinator's plans into what the kernels read, and follows each slot's sequence. */
#ifndef WORKER_RUNNER_STEP_BUILDER_H
#define WORKER_RUNNER_STEP_BUILDER_H

#include "base/arena.h"
#include "worker/runner/history.h"
#include "worker/runner/step.h"

struct slot_sequence {
    int32_t length, state_position, pages;
    bool begun;   /* it has had rows in this slot */
    bool sampled; /* its last row sampled `next_token` */
    int32_t next_token;
};

/* A segment as it is run. Its position is known, and it has only the drafts that there are. */
struct running_segment {
    struct segment segment;
    int32_t first_row, first_output;
    int32_t state_from;
    bool copied;
};

struct step_builder {
    const struct sharding *sharding;
    struct device *device;
    struct store *store;
    int32_t snapshots, table_pages;
    struct slot_sequence sequences[MAX_SLOTS];
    struct state_marks saved[MAX_SNAPSHOTS];
    struct history history;
    struct running_segment running[MAX_SLOTS];
    int32_t running_count;
    struct step levels[MAX_DRAFTS], owned;
    void *host_arrays, *device_arrays; /* `array_bytes` each */
    size_t array_bytes;
    int32_t *device_tables;
    struct step_memory memory;
    struct drafted drafted[MAX_SLOTS];
    struct token_value *alternatives; /* on the host */
};

/* Takes the device memory. The caller has set `sharding` and `device`. */
void step_builder_lay_out(struct step_builder *builder, struct arena *arena);

/* Makes number `number` of a few steps without arrays, for planning. No real step needs more of any
 * region of scratch than one of them does. Gives false after the last. */
bool step_largest(struct step_builder *builder, int32_t number, struct step *step);

/* Takes the host memory. Close the builder whatever the outcome, even if it was only laid out. */
struct status step_builder_open(struct step_builder *builder, struct store *store,
                                int32_t snapshots);
void step_builder_close(struct step_builder *builder);

/* Gives what step_builder_open() takes, once the builder is laid out. */
size_t step_builder_host_bytes(const struct step_builder *builder);

/* A plan is taken in three phases: step_begin() checks it and clears the digest, each of its cache
 * operations is noted, and step_build() lays out its rows. After a failure no step may follow. The
 * device must be idle at first. */
struct status step_begin(struct step_builder *builder, const struct step_plan *plan,
                         struct step *step);
void step_note_cache_op(struct step_builder *builder, struct cache_op op);
struct status step_build(struct step_builder *builder, const struct step_plan *plan,
                         struct step *step);

/* Fetches the finished step's outputs, and keeps each segment's drafts as far as they were right.
 * The result's arrays are the builder's until the next step. */
struct status step_settle(struct step_builder *builder, const struct step *step,
                          struct step_result *result);

#endif
