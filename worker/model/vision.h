/* The vision tower. As those of forward.h do, its function only appends operations to a list. */
#ifndef WORKER_MODEL_VISION_H
#define WORKER_MODEL_VISION_H

#include "worker/runner/ops/vision.h"

/* What the tower reads of the image that is under way. The ranks divide it by whole tokens, as they
 * do the rows of a sequence-parallel step. */
struct image {
    struct tower_work work;
    const uint8_t *pixels;       /* in device memory */
    struct step patches, tokens; /* These have a row for each patch, and for each token. */
    struct patch_range own;      /* These are this rank's patches. */
    struct vision_stream stream; /* It has their rows, and lasts from one piece to the next. */
};

/* Runs the pieces that the image's `work` names. The last writes to the embedding table. */
void encode_image(struct pass *pass, const struct image *image);

#endif
