/* The vision tower of the model worker. An image's embeddings are its own tokens, so a row that is
 * given a stale, unfinished or foreign embedding is caught at once. */
#ifndef COORDINATOR_SCHEDULER_TESTING_MODEL_TOWER_H
#define COORDINATOR_SCHEDULER_TESTING_MODEL_TOWER_H

#include "coordinator/image/image.h"
#include "proto/message.h"
#include "proto/model/vision.h"

enum { MODEL_IMAGES = 8, MODEL_EMBEDDING_ROWS = 400 };

extern const struct vision_shape MODEL_TOWER;

/* These are all the images that a simulation has, the smallest first. */
extern const struct image MODEL_IMAGE[MODEL_IMAGES];

/* Starts zeroed, and is zeroed again for each epoch. */
struct model_tower {
    const struct image *canvas, *under_way;
    int32_t next_piece, embeddings[MODEL_EMBEDDING_ROWS];
};

/* Runs the plan's tower work, checks the embeddings of its rows, and returns the work's time. */
uint64_t model_tower_step(struct model_tower *tower, const struct step_plan *plan);

/* Writes the image's tokens, and returns their number. */
int32_t put_model_image(const struct image *image, int32_t *text);

/* Lists the text's whole images, for the caller to free. Any part of one becomes plain tokens. */
struct prompt_images find_model_images(int32_t *text, int32_t count);

#endif
