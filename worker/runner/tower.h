/* Follows the image that is under way in the vision tower: its pixels, the pieces that have run,
 * and the rows that this rank owns. proto/messages/vision.h has the coordinator's side of this. */
#ifndef WORKER_RUNNER_TOWER_H
#define WORKER_RUNNER_TOWER_H

#include "base/arena.h"
#include "worker/model/vision.h"

/* Set `sharding` and `device`, and start the rest zeroed. */
struct tower {
    const struct sharding *sharding;
    struct device *device;
    uint8_t *canvas;
    void *residual, *normed;
    int32_t received_bytes; /* The canvas is filled this far. */
    struct tower_work last_work;
    struct image image;
    struct step own_patches, own_tokens;
};

/* Sets `has_vision` if the tower is asked for and its weights bind, and gives the bytes that it
 * adds to the weights. Text needs no tower, so a fault in it is only logged. */
size_t tower_admit(struct sharding *sharding, struct device *device, struct weight_source *source);

/* Takes the device memory that lasts between steps. */
void tower_lay_out(struct tower *tower, struct arena *arena);

/* Makes `image` all the work on the largest image, for planning. */
void tower_plan_largest(struct tower *tower);

struct status tower_take_pixels(struct tower *tower, const struct pixels *pixels);

/* Checks a plan's tower work, which may be none, and makes `image` of it. */
struct status tower_prepare(struct tower *tower, const struct tower_work *work,
                            struct step_digests *digests);

#endif
