/* Turns the coordinator's plans into what the kernels read, and follows each slot's sequence. */
#ifndef WORKER_MODEL_STEP_H
#define WORKER_MODEL_STEP_H

#include "kernels/device.h"
#include "worker/model/arena.h"
#include "worker/model/share.h"

/* One piece of memory, which crosses to the device in one copy. The results come first, and cross
 * back in another. */
struct step_arrays {
    uint64_t *digest;
    int32_t *output_tokens;
    float *logprobs;
    size_t result_bytes;
    struct span *spans;
    struct row_place *places;
    struct pool_range *ranges;
    int32_t *tokens;
    int32_t *output_rows;
    struct draw *draws;
    size_t bytes;
};

struct step {
    struct batch batch;
    struct step_arrays host, device;
    int32_t outputs;
    bool selects; /* some row has more pools than it may see */
    enum index_split index_split;
    int32_t row_bounds[MAX_RANKS + 1];
};

struct sequence {
    int32_t length, state_position, pages;
};

struct step_builder {
    const struct share *share;
    struct device *device;
    int32_t pages, table_pages;
    struct sequence sequences[MAX_SLOTS];
    void *host_arrays, *device_arrays; /* `array_bytes` each */
    size_t array_bytes;
    int32_t *device_tables;
};

/* Takes the device memory. The caller provides `host_arrays` and sets `pages`. */
void step_builder_lay_out(struct step_builder *builder, const struct share *share,
                          struct device *device, struct arena *arena);

/* Checks a decoded plan against the assignment and the sequences so far, and changes nothing if it
 * is wrong. The device must be idle. */
struct status step_build(struct step_builder *builder, const struct step_plan *plan,
                         struct step *step);

#endif
